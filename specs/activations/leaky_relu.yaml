op: F.leaky_relu
reference: torch.where(x > 0, x, negative_slope * x)
inputs:
  x: {shape: [...]}
  negative_slope: 0.0..1.0
