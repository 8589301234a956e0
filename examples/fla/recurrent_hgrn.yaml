op: adapter.py:recurrent_hgrn
reference: plain.py:hgrn
dtypes: [float32, bfloat16]
dims: {N: 1..3, T: 1..16, D: 1..140}
inputs:
  x: {shape: [1, T, D], range: -1e4..1e4}
  g: {shape: [1, T, D], range: -20.0..0.0}
  state: {shape: [N, D], range: -1e4..1e4, optional: true}
  cu_seqlens: {shape: [N + 1], values: offsets, total: T}
