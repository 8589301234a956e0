op: liger.py:mrope(q, k, cos, sin, [T, H, W])
reference: references.py:mrope(q, k, cos, sin, [T, H, W])
dtypes: [float32, bfloat16]
dims: {B: 1..3, S: 1..4, Hq: 1..9, Hk: 1..5, T: 1..16, H: 1..24, W: 1..24, Half: T + H + W, D: 2 * Half}
inputs:
  # It rotates in place where it can, in the backward too.
  q: {shape: [B, Hq, S, D], mutated: scratch}
  k: {shape: [B, Hk, S, D], mutated: scratch}
  cos: {shape: [3, B, S, D], range: -1..1, grad: false, values: "cos[..., :Half].repeat(1, 1, 1, 2)"}
  sin: {shape: [3, B, S, D], range: -1..1, grad: false, values: "sin[..., :Half].repeat(1, 1, 1, 2)"}
checks: {memory: {upstream: scratch}}
