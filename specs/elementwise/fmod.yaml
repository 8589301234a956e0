op: torch.fmod
numpy_reference: np.fmod
inputs:
  x: {shape: [...]}
  y: {shape: [...]}
