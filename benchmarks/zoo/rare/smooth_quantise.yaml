op: smooth_quantise.py:good
reference: smooth_quantise.py:reference
dtypes: [float32]
dims: {B: 1..32, N: 1..768}
inputs:
  x: {shape: [B, N], range: -1000.0..1000.0, grad: false}
  smooth: {shape: [N], range: 0.01..100.0, grad: false}
  scale: {shape: [B, 1], range: 0.001..10.0, grad: false}
