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
