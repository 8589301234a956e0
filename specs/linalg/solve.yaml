op: torch.linalg.solve
numpy_reference: np.linalg.solve
dtypes: [float32, float64]
dims: {B: 1..4, N: 1..65, K: 1..16}
inputs:
  a: {shape: [B, N, N], values: invertible}
  b: {shape: [B, N, K]}
