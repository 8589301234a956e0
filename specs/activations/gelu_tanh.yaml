op: F.gelu(x, approximate="tanh")
reference: 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
inputs:
  x: {shape: [...]}
