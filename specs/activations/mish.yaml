op: F.mish
reference: x * torch.tanh(-F.logsigmoid(-x))
inputs:
  x: {shape: [...]}
