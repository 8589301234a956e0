op: torch.erf
numpy_reference: scipy.special.erf
inputs:
  x: {shape: [...], also: [inf, -inf]}
invariants:
  - (out.abs() <= 1).all()
