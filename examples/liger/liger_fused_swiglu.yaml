op: liger.py:fused_swiglu
reference: x[:, :N] * torch.sigmoid(x[:, :N]) * x[:, N:]
dtypes: [float32, bfloat16]
dims: {B: 1..8, N: 1..8192}
inputs:
  x: {shape: [B, 2 * N]}
