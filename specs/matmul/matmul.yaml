op: torch.matmul
numpy_reference: np.matmul
dims: {M: 1..256, K: 1..4096, N: 1..256}
inputs:
  a: {shape: [M, K]}
  b: {shape: [K, N]}
