op: torch.index_add(x, dim, index, source, alpha=alpha)
numpy_reference: formulas.py:index_reduce(x, dim, index, alpha * source)
dims: {M: 0..2048}
inputs:
  x: {shape: [...]}
  dim: axis(x)
  index: {shape: [M], dtype: int64, range: "0..x.shape[dim] - 1"}
  source: {shape: "x.along(dim, M)"}
  alpha: [1, -0.5]
known:
  - &half
    reason: The sources of a repeated index are added up in half precision.
    check: reference
    cause: half_accumulation
    dtypes: [float16, bfloat16]
    device: cpu
    torch: 2.11..2.14
  - {<<: *half, device: cuda, torch: 2.11}
