op: torch.sin
numpy_reference: np.sin
inputs:
  x: {shape: [...]}
