op: liger.py:rope
reference: references.py:rope
dtypes: [float32, bfloat16]
dims:
  {B: 1..3, S: 1..5, Hq: 1..9, Hk: 1..5, Half: 1..64, Rest: [0, 2, 32], D: 2 * Half + Rest,
  PerBatch: 0..1, Tables: B if PerBatch else 1}
inputs:
  # It rotates in place where it can, in the backward too.
  q: {shape: [B, Hq, S, D], mutated: scratch}
  k: {shape: [B, Hk, S, D], mutated: scratch}
  cos: {shape: [Tables, S, 2 * Half], range: -1..1, grad: false, values: "cos[..., :Half].repeat(1, 1, 2)"}
  sin: {shape: [Tables, S, 2 * Half], range: -1..1, grad: false, values: "sin[..., :Half].repeat(1, 1, 2)"}
checks: {memory: {upstream: scratch}}
known:
  - reason: With one token, a table's batch stride is taken from the stride of its dim of size 1.
    check: [reference, gradient, memory]
    when: >
      S == 1 and Tables > 1
      and any(table.is_contiguous() and table.stride(1) != table.stride(0) for table in (cos, sin))
