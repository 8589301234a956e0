# Batch dims broadcast.
op: torch.matmul
numpy_reference: np.matmul
dims: {A: 1..4, B: 1..8, M: 1..128, K: 1..512, N: 1..128, A1: [1, A], B1: [1, B]}
inputs:
  a: {shape: [A1, B, M, K]}
  b: {shape: [A, B1, K, N]}
