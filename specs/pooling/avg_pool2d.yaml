op: F.avg_pool2d
reference: formulas.py:avg_pool
dims: {B: 1..4, C: 1..32, H: 1..64, W: 1..64}
inputs:
  x: {shape: [B, C, H, W]}
  kernel_size: 1..min(H, W, 5)
  stride: 1..4
  padding: 0..kernel_size // 2
  ceil_mode: [false, true]
  count_include_pad: [true, false]
