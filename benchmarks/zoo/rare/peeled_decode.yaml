op: peeled_decode.py:good
reference: peeled_decode.py:reference
dtypes: [float32]
dims: {B: 1..4, S: 1..256, D: [16, 32, 64]}
inputs:
  q: {shape: [B, D], range: -16.0..16.0}
  k: {shape: [B, S, D], range: -16.0..16.0}
  v: {shape: [B, S, D], range: -16.0..16.0}
