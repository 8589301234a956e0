op: torch.bmm
numpy_reference: np.matmul
dims: {B: 1..16, M: 1..128, K: 0..1024, N: 1..128}
inputs:
  a: {shape: [B, M, K]}
  b: {shape: [B, K, N]}
