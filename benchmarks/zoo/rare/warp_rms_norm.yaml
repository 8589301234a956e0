op: warp_rms_norm.py:good
reference: warp_rms_norm.py:reference
dtypes: [float32]
dims: {B: 1..8, N: 1..2048}
inputs:
  x: {shape: [B, N]}
  weight: {shape: [N]}
