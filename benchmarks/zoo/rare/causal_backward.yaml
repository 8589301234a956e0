op: causal_backward.py:good
reference: causal_backward.py:reference
dtypes: [float32]
dims: {L: 1..64, D: [16, 32, 64]}
inputs:
  q: {shape: [L, D], range: -5.0..5.0}
  k: {shape: [L, D], range: -5.0..5.0}
  v: {shape: [L, D], range: -5.0..5.0}
