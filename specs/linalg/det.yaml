op: torch.linalg.det
numpy_reference: np.linalg.det
dtypes: [float32, float64]
dims: {B: 1..4, N: 1..16}
inputs:
  a: {shape: [B, N, N]}
