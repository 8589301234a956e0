# Bilinear. The image spans -1..1, and the grid reaches outside it.
op: F.grid_sample(x, grid, padding_mode=padding_mode, align_corners=align_corners)
reference: formulas.py:grid_sample
dims: {B: 1..2, C: 1..8, H: 1..24, W: 1..24, OutH: 1..16, OutW: 1..16}
inputs:
  x: {shape: [B, C, H, W]}
  grid: {shape: [B, OutH, OutW, 2], range: -2..2}
  padding_mode: [zeros, border]
  align_corners: [false, true]
known:
  - reason: The backward weighs and subtracts pixels in float16, and leaves its range.
    check: gradient
    cause: half_arithmetic
    of: grid
    dtypes: [float16]
    device: cpu
    torch: 2.11..2.14
  - reason: The backward adds up the points that share a pixel in half precision.
    check: gradient
    cause: half_accumulation
    of: x
    kind: values
    dtypes: [float16, bfloat16]
    device: cpu
    torch: 2.11..2.14
