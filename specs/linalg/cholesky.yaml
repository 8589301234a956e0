op: torch.linalg.cholesky
numpy_reference: np.linalg.cholesky
dtypes: [float32, float64]
dims: {B: 1..4, N: 1..65}
inputs:
  a: {shape: [B, N, N], values: positive_definite}
invariants:
  - (out.triu(1) == 0).all()
