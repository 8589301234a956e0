op: even_attention.py:good
reference: even_attention.py:reference
dtypes: [float32]
dims: {L: 1..160, S: 1..160, D: [8, 16]}
inputs:
  q: {shape: [L, D], range: -10.0..10.0}
  k: {shape: [S, D], range: -10.0..10.0}
  v: {shape: [S, D], range: -10.0..10.0}
  keep: {shape: [L, S], dtype: bool}
