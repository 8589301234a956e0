op: torch.linalg.svdvals
numpy_reference: np.linalg.svd(a, compute_uv=False)
dtypes: [float32, float64]
dims: {B: 1..4, M: 1..33, N: 1..33}
inputs:
  # Equal singular values have no gradient.
  a: {shape: [B, M, N], grad: false}
invariants:
  - (out >= 0).all()
  - (out[:, :-1] >= out[:, 1:]).all()
