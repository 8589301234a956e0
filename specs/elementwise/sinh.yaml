op: torch.sinh
numpy_reference: np.sinh
inputs:
  x: {shape: [...], also: [inf, -inf]}
