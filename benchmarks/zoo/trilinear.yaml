op: trilinear.py:good
reference: trilinear.py:reference
dims: {B: 1..2, C: 1..2, D: 1..8, H: 1..12, W: 1..24}
inputs:
  x: {shape: [B, C, D, H, W]}
  depth: 1..8
  height: 1..12
  width: 1..24
  align_corners: [false, true]
