op: torch.mean
numpy_reference: np.mean(x, dim, keepdims=keepdim)
inputs:
  x: {shape: [...]}
  dim: axis(x)
  keepdim: [false, true]
