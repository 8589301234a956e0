op: F.avg_pool1d
reference: formulas.py:avg_pool
dims: {B: 1..4, C: 1..32, L: 1..1024}
inputs:
  x: {shape: [B, C, L]}
  kernel_size: 1..min(L, 8)
  stride: 1..8
  padding: 0..kernel_size // 2
  ceil_mode: [false, true]
  count_include_pad: [true, false]
known:
  - reason: The backward adds up overlapping windows in half precision.
    check: gradient
    dtypes: [float16, bfloat16]
    device: cpu
    torch: 2.11..2.14
    when: kernel_size > stride
