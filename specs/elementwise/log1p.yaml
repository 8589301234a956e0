op: torch.log1p
numpy_reference: np.log1p
inputs:
  x: {shape: [...], range: -1..inf, also: [inf, -2]}
