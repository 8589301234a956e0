op: linear_scan.py:good
reference: linear_scan.py:reference
dims: {B: 1..2, T: 1..40, D: 1..16}
inputs:
  x: {shape: [B, T, D]}
  g: {shape: [B, T, D], range: -20.0..0.0}
