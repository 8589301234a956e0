op: adapter.py:swish
reference: F.silu(x)
dtypes: [float32, bfloat16]
dims: {B: 1..4, T: 1..16, D: 1..1100}
inputs:
  x: {shape: [B, T, D]}
