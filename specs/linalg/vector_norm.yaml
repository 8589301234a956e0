op: torch.linalg.vector_norm
numpy_reference: np.linalg.norm
inputs:
  x: {shape: [...]}
  ord: [2, 1, inf, 3]
  dim: axis(x)
  keepdim: [false, true]
invariants:
  - (out >= 0).all()
