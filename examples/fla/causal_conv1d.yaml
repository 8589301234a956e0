op: adapter.py:conv
reference: plain.py:conv
dtypes: [float32, bfloat16]
dims: {B: 1..2, T: 1..140, D: 1..140, W: 1..5}
inputs:
  x: {shape: [B, T, D]}
  weight: {shape: [D, W]}
  bias: {shape: [D], optional: true}
  residual: {shape: [B, T, D], optional: true}
  state: {shape: [B, D, W], optional: true}
  activation: [null, silu]
