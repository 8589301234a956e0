op: torch.special.log_ndtr
numpy_reference: scipy.special.log_ndtr
dtypes: [float32, float64]
inputs:
  x: {shape: [...], also: [inf, -inf]}
