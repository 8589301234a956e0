# Whole-numbered ends and a power of two of bins, so that every edge is exact.
op: torch.histc(x, bins, -reach, reach)
reference: >
  torch.zeros(bins).index_add(0, ((x + reach) * bins / (2 * reach)).long().clamp(0, bins - 1),
  (x.abs() <= reach).double())
dims: {N: 1..65536}
inputs:
  x: {shape: [N], grad: false}
  bins: [1, 2, 16, 128]
  reach: [1, 4, 100]
known:
  - reason: Counts are kept in half precision, and stop growing (pytorch#174668).
    check: reference
    dtypes: [float16, bfloat16]
    device: cpu
    torch: 2.11..2.14
    when: N > 2 / finfo.eps
