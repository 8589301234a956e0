op: adapter.py:swiglu
reference: F.silu(x) * y
dtypes: [float32, bfloat16]
dims: {B: 1..4, T: 1..16, D: 1..1100}
inputs:
  x: {shape: [B, T, D]}
  y: {shape: [B, T, D]}
