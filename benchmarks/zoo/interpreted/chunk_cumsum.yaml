op: chunk_cumsum.py:good
reference: chunk_cumsum.py:reference
dtypes: [float32]
dims: {B: 1..4, T: 1..512, H: 1..32}
inputs:
  dt: {shape: [B, T, H], range: 0.0..100.0}
  A: {shape: [H], range: -16.0..0.0}
  chunk_size: [64, 128, 256]
