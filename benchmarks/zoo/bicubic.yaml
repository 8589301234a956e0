op: bicubic.py:good
reference: bicubic.py:reference
dims: {B: 1..2, C: 1..3, H: 1..32, W: 1..32}
inputs:
  x: {shape: [B, C, H, W]}
  height: 1..32
  width: 1..32
  align_corners: [false, true]
