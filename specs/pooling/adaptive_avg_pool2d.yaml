op: F.adaptive_avg_pool2d
reference: formulas.py:adaptive_avg_pool2d
dims: {B: 1..4, C: 1..32, H: 1..64, W: 1..64, OutH: 1..16, OutW: 1..16}
inputs:
  x: {shape: [B, C, H, W]}
  output_size: [[OutH, OutW]]
known:
  - reason: The backward adds up overlapping windows in half precision.
    check: gradient
    cause: half_accumulation
    dtypes: [float16, bfloat16]
    device: cpu
    torch: 2.11..2.14
