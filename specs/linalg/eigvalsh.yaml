op: torch.linalg.eigvalsh
numpy_reference: np.linalg.eigvalsh
dtypes: [float32, float64]
dims: {B: 1..4, N: 1..33}
inputs:
  # Equal eigenvalues have no gradient, and no one-sided ones that each entry lies between.
  a: {shape: [B, N, N], values: a.tril() + a.tril(-1).mT, grad: false}
invariants:
  - (out[:, :-1] <= out[:, 1:]).all()
