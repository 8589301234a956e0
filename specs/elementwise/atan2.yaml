op: torch.atan2
numpy_reference: np.arctan2
inputs:
  y: {shape: [...], also: [inf, -inf]}
  x: {shape: [...], also: [inf, -inf]}
