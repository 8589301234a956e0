op: torch.digamma
numpy_reference: scipy.special.digamma
dtypes: [float32, float64]
inputs:
  x: {shape: [...]}
