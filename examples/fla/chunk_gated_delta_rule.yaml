op: adapter.py:chunk_gated_delta_rule
reference: plain.py:gated_delta_rule
dtypes: [float32, bfloat16]
dims: {N: 1..2, T: 1..80, H: 1..2, G: 1..2, K: 1..70, V: 1..70}
inputs:
  # The ranges keep the products of several inputs within float32.
  q: {shape: [1, T, H, K], range: -1e4..1e4}
  k: {shape: [1, T, H, K], range: -1e4..1e4}
  v: {shape: [1, T, G * H, V], range: -1e4..1e4}
  g: {shape: [1, T, G * H], dtype: float32, range: -20.0..0.0}
  beta: {shape: [1, T, G * H], range: 0.0..1.0}
  state: {shape: [N, G * H, K, V], dtype: float32, range: -1e4..1e4, optional: true}
  cu_seqlens: {shape: [N + 1], values: offsets, total: T}
output: [{}, {dtype: float32}]
known:
  - reason: l2norm asserts on the stride of a last dim of size 1.
    check: exception
    of: AssertionError
    kind: l2norm.py:120
    when: K == 1
