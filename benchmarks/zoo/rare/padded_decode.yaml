op: padded_decode.py:good
reference: padded_decode.py:reference
dtypes: [float32]
dims: {B: 1..4, S: 1..128, D: [16, 32, 64]}
inputs:
  q: {shape: [B, D], range: -80.0..80.0}
  k: {shape: [B, S, D], range: -80.0..80.0}
  v: {shape: [B, S, D], range: -80.0..80.0}
  keep: {shape: [B, S], values: mask}
