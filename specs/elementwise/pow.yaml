op: torch.pow
numpy_reference: np.power
inputs:
  x: {shape: [...]}
  exponent: {shape: [...]}
