op: nearest_code.py:good
reference: nearest_code.py:reference
dtypes: [float32]
dims: {B: 1..8, K: 1..256, D: [8, 16, 32]}
inputs:
  x: {shape: [B, D], range: -10.0..10.0}
  codebook: {shape: [K, D], range: -10.0..10.0}
