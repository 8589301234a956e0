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
