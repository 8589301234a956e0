op: scaled_rms_norm.py:good
reference: scaled_rms_norm.py:reference
layout: last_contiguous
dims: {B: 1..8, N: 1..1024}
inputs:
  x: {shape: [B, N]}
  weight: {shape: [N]}
