op: torch.xlogy
numpy_reference: scipy.special.xlogy
dtypes: [float32, float64]
inputs:
  x: {shape: [...]}
  y: {shape: [...], range: 0..inf}
