op: F.adaptive_avg_pool2d
reference: formulas.py:adaptive_avg_pool2d
dims: {B: 1..4, C: 1..32, H: 1..64, W: 1..64, OutH: 1..16, OutW: 1..16}
inputs:
  x: {shape: [B, C, H, W]}
  output_size: [[OutH, OutW]]
