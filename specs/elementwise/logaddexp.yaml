op: torch.logaddexp
numpy_reference: np.logaddexp
dtypes: [float32, float64, bfloat16]
inputs:
  x: {shape: [...], also: [-inf]}
  y: {shape: [...], also: [-inf]}
checks:
  gradient: {order: 2}
