op: adapter.py:chunk_gla
reference: plain.py:gla
dtypes: [float32, bfloat16]
dims: {B: 1..2, T: 1..80, H: 1..2, K: 1..70, V: 1..70}
inputs:
  # The ranges keep the products of several inputs within float32.
  q: {shape: [B, T, H, K], range: -1e4..1e4}
  k: {shape: [B, T, H, K], range: -1e4..1e4}
  v: {shape: [B, T, H, V], range: -1e4..1e4}
  g: {shape: [B, T, H, K], range: -20.0..0.0}
  state: {shape: [B, H, K, V], dtype: float32, range: -1e4..1e4, optional: true}
output: [{}, {dtype: float32}]
