op: torch.scatter_add
numpy_reference: formulas.py:scatter_reduce
dims: {M: 0..2048}
inputs:
  x: {shape: [...]}
  dim: axis(x)
  index: {shape: "x.along(dim, M)", dtype: int64, range: "0..x.shape[dim] - 1"}
  src: {shape: index.shape}
