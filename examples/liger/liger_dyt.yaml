op: liger.py:dyt
reference: gamma * torch.tanh(alpha * x) + (0 if beta is None else beta)
dtypes: [float32, bfloat16]
# A block holds 1,024 to 4,096 columns.
dims: {B: 1..8, N: 1..8192}
inputs:
  x: {shape: [B, N]}
  alpha: {shape: [1]}
  gamma: {shape: [N]}
  beta: {shape: [N], optional: true}
