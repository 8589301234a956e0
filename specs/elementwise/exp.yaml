op: torch.exp
numpy_reference: np.exp
inputs:
  x: {shape: [...], also: [inf, -inf, nan]}
