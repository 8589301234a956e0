op: adapter.py:logsigmoid
reference: F.logsigmoid(x) / temperature
dtypes: [float32, bfloat16]
dims: {B: 1..4, T: 1..16, D: 1..1100}
inputs:
  x: {shape: [B, T, D]}
  temperature: [1.0, 16.0]
