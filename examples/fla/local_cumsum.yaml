op: adapter.py:chunk_local_cumsum
reference: plain.py:local_cumsum
dtypes: [float32, bfloat16]
dims: {B: 1..2, T: 1..140, H: 1..2, D: 1..70}
inputs:
  x: {shape: [B, T, H, D], grad: false}
  chunk: [16, 64]
  reverse: [false, true]
  scale: [null, 1.4427]
output: {dtype: float32}
