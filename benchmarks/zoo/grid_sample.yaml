op: grid_sample.py:good
reference: grid_sample.py:reference
dims: {B: 1..2, C: 1..4, H: 1..24, W: 1..24, OutH: 1..12, OutW: 1..12}
inputs:
  x: {shape: [B, C, H, W]}
  grid: {shape: [B, OutH, OutW, 2], range: -2.0..2.0}
  mode: [bilinear, bicubic]
  padding_mode: [zeros, border, reflection]
  align_corners: [false, true]
