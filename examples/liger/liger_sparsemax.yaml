op: liger.py:sparsemax
reference: references.py:sparsemax
dtypes: [float32, bfloat16]
dims: {B: 1..8, N: 1..8192}
inputs:
  x: {shape: [B, N], values: logits}
  dim: [1, -1]
