op: torch.cdist
reference: torch.linalg.vector_norm(x1[:, None] - x2, p, -1)
dtypes: [float32, float64]
dims: {M: 1..64, N: 1..64, D: 1..64}
inputs:
  x1: {shape: [M, D]}
  x2: {shape: [N, D]}
  p: [2.0, 1.0, 3.0]
invariants:
  - (out >= 0).all()
