op: liger.py:llama4_rope
reference: references.py:llama4_rope
dtypes: [float32, bfloat16]
# A block holds 16 to 128 pairs.
dims:
  {B: 1..2, S: 1..3, Hq: 1..3, Hk: 1..3, Half: 1..160, D: 2 * Half,
  PerBatch: 0..1, Tables: B if PerBatch else 1}
inputs:
  # It rotates in place where it can, in the backward too.
  q: {shape: [B, S, Hq, D], mutated: scratch}
  k: {shape: [B, S, Hk, D], mutated: scratch}
  cos: {shape: [Tables, S, Half], dtype: float32, range: -1..1, grad: false}
  sin: {shape: [Tables, S, Half], dtype: float32, range: -1..1, grad: false}
checks: {memory: {upstream: scratch}}
known:
  - reason: Every sequence is rotated by the first one's angles.
    check: [reference, gradient]
    when: Tables > 1
