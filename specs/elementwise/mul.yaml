op: torch.mul
numpy_reference: np.multiply
inputs:
  x: {shape: [...], broadcast: true}
  y: {shape: [...], broadcast: true}
