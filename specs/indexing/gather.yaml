op: torch.gather
numpy_reference: np.take_along_axis(x, index, dim)
dims: {M: 0..2048}
inputs:
  x: {shape: [...]}
  dim: axis(x)
  index: {shape: "x.along(dim, M)", dtype: int64, range: "0..x.shape[dim] - 1"}
