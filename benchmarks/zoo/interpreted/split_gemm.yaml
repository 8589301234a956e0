op: split_gemm.py:good
reference: a @ b
dims: {M: 1..80, K: 1..256, N: 1..80}
inputs:
  a: {shape: [M, K]}
  b: {shape: [K, N]}
