op: local_attention.py:good
reference: local_attention.py:reference
dtypes: [float32]
dims: {S: 1..192, D: [8, 16, 32]}
inputs:
  q: {shape: [S, D], range: -10.0..10.0}
  k: {shape: [S, D], range: -10.0..10.0}
  v: {shape: [S, D], range: -10.0..10.0}
  keep: {shape: [S], dtype: bool}
  window: [16, 32, 64, 128]
