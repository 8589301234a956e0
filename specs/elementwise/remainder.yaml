op: torch.remainder
numpy_reference: np.remainder
inputs:
  x: {shape: [...]}
  y: {shape: [...], also: [inf, -inf]}
