op: adapter.py:chunk_hgrn
reference: plain.py:hgrn
dtypes: [float32, bfloat16]
dims: {B: 1..2, T: 1..140, D: 1..70}
inputs:
  x: {shape: [B, T, D], range: -1e4..1e4}
  g: {shape: [B, T, D], range: -20.0..0.0}
  state: {shape: [B, D], dtype: float32, range: -1e4..1e4, optional: true}
output: [{}, {dtype: float32}]
