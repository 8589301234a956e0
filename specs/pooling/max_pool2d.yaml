op: F.max_pool2d
reference: formulas.py:max_pool
dims: {B: 1..4, C: 1..32, H: 1..64, W: 1..64}
inputs:
  x: {shape: [B, C, H, W]}
  kernel_size: 1..min(H, W, 4)
  stride: 1..3
  padding: 0..kernel_size // 2
  dilation: 1..1 + (2 * kernel_size <= min(H, W))
  ceil_mode: [false, true]
