op: torch.linalg.inv
numpy_reference: np.linalg.inv
dtypes: [float32, float64, complex64]
dims: {B: 1..4, N: 1..65}
inputs:
  a: {shape: [B, N, N], values: invertible}
