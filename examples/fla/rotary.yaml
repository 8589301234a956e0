op: adapter.py:rotary_embedding(x, cos, sin, interleaved, seqlen_offsets=offsets)
reference: plain.py:rotary
dtypes: [float32, bfloat16]
dims: {B: 1..2, T: 1..140, H: 1..2, R: 1..40, D: 2 * R..96, Spare: 0..9}
inputs:
  x: {shape: [B, T, H, D]}
  cos: {shape: [T + Spare, R], range: -1.0..1.0, grad: false}
  sin: {shape: [T + Spare, R], range: -1.0..1.0, grad: false}
  interleaved: [false, true]
  offsets: {shape: [B], dtype: int64, range: 0..Spare}
