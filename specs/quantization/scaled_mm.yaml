# a @ b.T * scale_a * scale_b + bias in float8, with a scale for each tensor or each row, as vLLM's
# cutlass_scaled_mm(a, b.T, scale_a, scale_b, torch.bfloat16, bias) and torch._scaled_mm.
op: kernels.py:scaled_mm
reference: formulas.py:scaled_mm
dtypes: [bfloat16]
dims: {M: 1..160, Tiles: 1..10, N: 16 * Tiles, Steps: 1..32, K: 16 * Steps}
inputs:
  a: {shape: [M, K], dtype: float8_e4m3fn}
  b: {shape: [N, K], dtype: float8_e4m3fn}
  scale_a: {shape: [M, 1], dtype: float32, range: 0..inf, broadcast: true}
  scale_b: {shape: [1, N], dtype: float32, range: 0..inf, broadcast: true}
  bias: {shape: [N], optional: true}
accuracy: float8_accumulator
checks: {gradient: false}
