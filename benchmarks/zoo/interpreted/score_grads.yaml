op: score_grads.py:good
reference: (ds @ k, ds.T @ q)
dims: {N: 1..160, D: [16, 32, 64]}
inputs:
  ds: {shape: [N, N]}
  q: {shape: [N, D]}
  k: {shape: [N, D]}
