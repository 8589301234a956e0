op: F.normalize
reference: x / (x.abs() ** p).sum(dim, keepdim=True).pow(1 / p).clamp(min=eps)
inputs:
  x: {shape: [...]}
  p: [2.0, 1.0]
  dim: axis(x)
  eps: [1e-12, 1e-3]
