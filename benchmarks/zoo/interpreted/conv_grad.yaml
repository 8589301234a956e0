op: conv_grad.py:good
reference: conv_grad.py:reference
dtypes: [float32]
dims: {B: 1..2, T: 1..12, D: 1..256, W: 2..4}
inputs:
  dy: {shape: [B, T, D]}
  weight: {shape: [W, D]}
