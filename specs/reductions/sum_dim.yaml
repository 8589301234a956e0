# Along any axis. `sum` takes the last.
op: torch.sum
numpy_reference: np.sum(x, dim, keepdims=keepdim)
inputs:
  x: {shape: [...]}
  dim: axis(x)
  keepdim: [false, true]
