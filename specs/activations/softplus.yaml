# Past the threshold it is linear, by definition.
op: F.softplus
reference: >
  torch.where(beta * x > threshold, x, (beta * x).clamp(max=threshold).exp().log1p() / beta)
inputs:
  x: {shape: [...]}
  beta: [1.0, 0.5, 2.0, 10.0]
  threshold: [20.0, 5.0]
invariants:
  - (out >= 0).all()
