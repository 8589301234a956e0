op: torch.tanh
numpy_reference: np.tanh
inputs:
  x: {shape: [...], also: [inf, -inf]}
invariants:
  - (out.abs() <= 1).all()
