# Each step does S *= exp(g) and S += outer(k, beta * (v - k @ S)), and gives scale * q @ S. After
# chunk_gated_delta_rule of flash-linear-attention, with output_final_state and with
# use_qk_l2norm_in_kernel, which scales q and k to unit length. With g = 0 it is the delta rule.
op: kernels.py:gated_delta_rule
reference: formulas.py:gated_delta_rule
dtypes: [float32, bfloat16]
dims: {B: 1..2, T: 1..20, H: 1..2, K: 1..16, V: 1..16}
inputs:
  # The ranges keep the products of several inputs within float32.
  q: {shape: [B, T, H, K], range: -1e4..1e4}
  k: {shape: [B, T, H, K], range: -1e4..1e4}
  v: {shape: [B, T, H, V], range: -1e4..1e4}
  g: {shape: [B, T, H], dtype: float32, range: -20.0..0.0}
  beta: {shape: [B, T, H], range: 0.0..2.0}
  scale: [K ** -0.5, 1.0]
  initial_state: {shape: [B, H, K, V], dtype: float32, range: -1e4..1e4, optional: true}
output: [{}, {dtype: float32}]
invariance:
  rows: B
  pieces: {dim: T, state: initial_state}
checks:
  gradient: false
