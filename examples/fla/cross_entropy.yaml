op: adapter.py:cross_entropy
reference: plain.py:cross_entropy
dtypes: [float32, bfloat16]
dims: {N: 1..6, V: 1..70000}
inputs:
  logits: {shape: [N, V]}
  target: {shape: [N], dtype: int64, range: 0..V-1, also: [-100]}
  smoothing: [0.0, 0.1]
  scale: [1.0, 0.5]
  z_scale: [0.0, 1.0e-4]
  softcap: [null, 30.0]
output: {dtype: float32}
