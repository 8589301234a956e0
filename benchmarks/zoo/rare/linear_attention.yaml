op: linear_attention.py:good
reference: linear_attention.py:reference
dtypes: [float32]
dims: {L: 1..32, S: 1..32, D: [4, 8, 16]}
inputs:
  q: {shape: [L, D], range: -12.0..12.0}
  k: {shape: [S, D], range: -12.0..12.0}
  v: {shape: [S, D], range: -12.0..12.0}
