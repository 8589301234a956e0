op: adapter.py:mean_pooling
reference: plain.py:mean_pooling
dtypes: [float32, bfloat16]
dims: {N: 1..4, T: 1..140, H: 1..2, D: 1..140}
inputs:
  x: {shape: [1, T, H, D]}
  chunk: [16, 64]
  cu_seqlens: {shape: [N + 1], values: offsets, total: T}
