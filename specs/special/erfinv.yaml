op: torch.erfinv
numpy_reference: scipy.special.erfinv
dtypes: [float32, float64]
inputs:
  x: {shape: [...], range: -1..1}
