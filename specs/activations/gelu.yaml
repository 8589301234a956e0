op: F.gelu
reference: x * 0.5 * (1 + torch.erf(x / math.sqrt(2)))
inputs:
  x: {shape: [...]}
