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
known:
  - reason: The backward adds up overlapping windows in half precision.
    check: gradient
    dtypes: [float16, bfloat16]
    device: cpu
    torch: 2.11..2.14
    when: stride <= dilation * (kernel_size - 1)
