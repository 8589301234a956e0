op: torch.index_select
numpy_reference: np.take(x, index, dim)
dims: {M: 0..512}
inputs:
  x: {shape: [...]}
  dim: axis(x)
  index: {shape: [M], dtype: int64, range: "0..x.shape[dim] - 1"}
