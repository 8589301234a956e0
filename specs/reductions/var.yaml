op: torch.var(x, dim, correction=correction)
numpy_reference: np.var(x, dim, ddof=correction)
inputs:
  x: {shape: [...]}
  dim: axis(x)
  correction: 0..min(x.shape[dim] - 1, 1)
invariants:
  - (out >= 0).all()
