op: linear_huber.py:good
reference: linear_huber.py:reference
dtypes: [float32]
dims: {B: 1..32, D: 1..64}
inputs:
  x: {shape: [B, D]}
  weight: {shape: [D]}
  target: {shape: [B], grad: false}
  delta: 0.1..2.5
