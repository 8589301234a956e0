op: torch.expm1
numpy_reference: np.expm1
inputs:
  x: {shape: [...], also: [inf, -inf, nan]}
