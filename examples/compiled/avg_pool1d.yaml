op: F.avg_pool1d(x, kernel, stride, padding, ceil_mode, count_include_pad)
dims: {B: 1..4, C: 1..8, L: 1..256}
inputs:
  x: {shape: [B, C, L]}
  kernel: 1..min(L, 8)
  stride: 1..8
  padding: 0..kernel // 2
  ceil_mode: [false, true]
  count_include_pad: [true, false]
known:
  - reason: The CPU backward adds up overlapping windows in half precision.
    check: gradient
    dtypes: [float16, bfloat16]
    device: cpu
    torch: 2.11..2.14
    when: kernel > stride
