op: torch.cdist
reference: ((x1[:, None] - x2).abs() ** p).sum(-1) ** (1 / p)
dtypes: [float32, float64]
dims: {M: 1..64, N: 1..64, D: 1..64}
inputs:
  x1: {shape: [M, D]}
  x2: {shape: [N, D]}
  p: [2.0, 1.0, 3.0]
invariants:
  - (out >= 0).all()
known:
  - reason: Past 25 rows it expands the squares, and near points then cancel (pytorch#37734).
    check: [reference, gradient]
    device: cpu
    torch: 2.11..2.14
    when: p == 2 and max(M, N) > 25
