op: gated_attention.py:good
reference: gated_attention.py:reference
dims: {B: 1..2, T: 1..24, K: 1..16, V: 1..16}
inputs:
  q: {shape: [B, T, K]}
  k: {shape: [B, T, K]}
  v: {shape: [B, T, V]}
  g: {shape: [B, T, K], range: -20.0..0.0}
  initial_state: {shape: [B, K, V], dtype: float32, optional: true}
output: [{}, {dtype: float32}]
