op: gated_projection.py:good
reference: gated_projection.py:reference
dtypes: [float32]
dims: {T: 1..8, H: [128, 256, 512], D: 1..16}
inputs:
  gate: {shape: [T, H], range: -100.0..100.0}
  up: {shape: [T, H], range: -100.0..100.0}
  weight: {shape: [H, D], range: -1.0..1.0}
