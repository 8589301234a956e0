# Gated linear attention over N packed sequences, each with its own state. After chunk_gla of
# flash-linear-attention, with output_final_state and cu_seqlens.
op: kernels.py:gated_linear_attention_varlen
reference: formulas.py:gated_linear_attention_varlen
dtypes: [float32, bfloat16]
dims: {N: 1..4, T: N..36, H: 1..2, K: 1..16, V: 1..16}
inputs:
  # The ranges keep the products of several inputs within float32.
  q: {shape: [1, T, H, K], range: -1e4..1e4}
  k: {shape: [1, T, H, K], range: -1e4..1e4}
  v: {shape: [1, T, H, V], range: -1e4..1e4}
  g: {shape: [1, T, H, K], range: -20.0..0.0}
  scale: [K ** -0.5, 1.0]
  initial_state: {shape: [N, H, K, V], dtype: float32, range: -1e4..1e4, optional: true}
  cu_seqlens: {shape: [N + 1], values: offsets, total: T, lengths: 1..T}
output: [{}, {dtype: float32}]
invariance:
  packed: cu_seqlens
checks:
  gradient: false
