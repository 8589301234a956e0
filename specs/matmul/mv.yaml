op: torch.mv
numpy_reference: np.matmul
dims: {M: 1..1024, K: 1..8192}
inputs:
  matrix: {shape: [M, K]}
  vector: {shape: [K]}
