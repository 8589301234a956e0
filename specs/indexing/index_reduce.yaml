op: torch.index_reduce(x, dim, index, source, reduce, include_self=include_self)
numpy_reference: formulas.py:index_reduce
dims: {B: 1..64, N: 1..512, M: 0..2048}
inputs:
  x: {shape: [B, N]}
  dim: axis(x)
  index: {shape: [M], dtype: int64, range: "0..x.shape[dim] - 1"}
  source: {shape: "x.along(dim, M)"}
  reduce: [mean, amax, amin]
  include_self: [true, false]
known:
  - &mean
    reason: A mean adds up, and counts, in half precision (pytorch#139242).
    check: [reference, gradient]
    dtypes: [float16, bfloat16]
    device: cpu
    torch: 2.11..2.14
    when: reduce == "mean" and (include_self or len(index.unique()) < M)
  - reason: An entry of x that is left out still takes a share of a tied result's gradient.
    check: gradient
    of: source
    kind: slope
    device: cpu
    torch: 2.11..2.14
    when: reduce in ("amax", "amin") and not include_self and torch.isin(x, source).any()
  - {<<: *mean, device: cuda, torch: 2.11}
