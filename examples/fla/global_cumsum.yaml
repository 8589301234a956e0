op: adapter.py:chunk_global_cumsum
reference: plain.py:global_cumsum
dtypes: [float32, bfloat16]
dims: {N: 1..4, T: 1..300, H: 1..2, D: 1..70}
inputs:
  x: {shape: [1, T, H, D], grad: false}
  reverse: [false, true]
  cu_seqlens: {shape: [N + 1], values: offsets, total: T}
  scale: [null, 1.4427]
output: {dtype: float32}
