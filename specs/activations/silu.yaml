op: F.silu
reference: x * torch.sigmoid(x)
inputs:
  x: {shape: [...]}
