op: F.elu
reference: torch.where(x > 0, x, alpha * x.clamp(max=0).expm1())
inputs:
  x: {shape: [...]}
  alpha: 0.1..4.0
