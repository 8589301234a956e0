op: adapter.py:recurrent_gla
reference: plain.py:gla
dtypes: [float32, bfloat16]
dims: {N: 1..3, T: 1..10, H: 1..2, K: 1..70, V: 1..70}
inputs:
  # The ranges keep the products of several inputs within float32.
  q: {shape: [1, T, H, K], range: -1e4..1e4}
  k: {shape: [1, T, H, K], range: -1e4..1e4}
  v: {shape: [1, T, H, V], range: -1e4..1e4}
  g: {shape: [1, T, H, K], range: -20.0..0.0}
  state: {shape: [N, H, K, V], dtype: float32, range: -1e4..1e4, optional: true}
  cu_seqlens: {shape: [N + 1], values: offsets, total: T}
output: [{}, {dtype: float32}]
