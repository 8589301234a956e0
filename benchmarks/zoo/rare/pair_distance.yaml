op: pair_distance.py:good
reference: pair_distance.py:reference
dtypes: [float32]
dims: {B: 1..8, D: [32, 64, 128]}
inputs:
  a: {shape: [B, D], range: -10.0..10.0}
  b: {shape: [B, D], range: -10.0..10.0}
layout: last_contiguous
