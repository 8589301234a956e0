op: F.interpolate(x, size, mode=mode)
reference: formulas.py:nearest
dims: {B: 1..2, C: 1..16, H: 1..48, W: 1..48, OutH: 1..64, OutW: 1..64}
inputs:
  x: {shape: [B, C, H, W]}
  size: [[OutH, OutW]]
  mode: [nearest, nearest-exact]
