op: F.relu
reference: torch.where(x <= 0, 0, x)
inputs:
  x: {shape: [...], also: [inf, -inf]}
