op: torch.div
numpy_reference: np.divide
inputs:
  x: {shape: [...], also: [inf, -inf]}
  y: {shape: [...], also: [inf, -inf]}
