op: torch.sigmoid
numpy_reference: scipy.special.expit
inputs:
  x: {shape: [...], also: [inf, -inf]}
invariants:
  - ((0 <= out) & (out <= 1)).all()
