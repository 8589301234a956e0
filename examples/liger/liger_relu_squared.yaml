op: liger.py:relu_squared
reference: x.relu().square()
dtypes: [float32, bfloat16]
dims: {B: 1..8, N: 1..8192}
inputs:
  x: {shape: [B, N]}
