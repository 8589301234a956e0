op: torch.logaddexp
reference: torch.stack([x, y]).logsumexp(0)
dtypes: [float32, float64, bfloat16]
inputs:
  x: {shape: [...], also: [-inf]}
  y: {shape: [...], also: [-inf]}
checks:
  gradient: {order: 2}
