op: adapter.py:recurrent_delta_rule
reference: plain.py:delta_rule
dtypes: [float32, bfloat16]
dims: {B: 1..2, T: 1..8, H: 1..2, K: 1..40, V: 1..40}
inputs:
  # The ranges keep the products of several inputs within float32.
  q: {shape: [B, T, H, K], range: -1e4..1e4}
  k: {shape: [B, T, H, K], range: -1e4..1e4}
  v: {shape: [B, T, H, V], range: -1e4..1e4}
  beta: {shape: [B, T, H], range: 0.0..1.0}
  state: {shape: [B, H, K, V], dtype: float32, range: -1e4..1e4, optional: true}
output: [{}, {dtype: float32}]
known:
  - reason: l2norm asserts on the stride of a last dim of size 1.
    check: exception
    of: AssertionError
    kind: l2norm.py:120
    when: K == 1
  - reason: An initial state that is not contiguous gets no gradient.
    check: gradient
    of: state
    kind: missing
    when: not state.is_contiguous()
