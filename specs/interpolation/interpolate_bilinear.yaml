op: F.interpolate(x, size, mode="bilinear", align_corners=align_corners)
reference: formulas.py:bilinear
dims: {B: 1..2, C: 1..16, H: 1..48, W: 1..48, OutH: 1..64, OutW: 1..64}
inputs:
  x: {shape: [B, C, H, W]}
  size: [[OutH, OutW]]
  align_corners: [false, true]
known:
  - reason: CUDA's backward adds up the points that share a pixel in half precision.
    check: gradient
    cause: half_accumulation
    dtypes: [float16, bfloat16]
    device: cuda
    torch: 2.11
