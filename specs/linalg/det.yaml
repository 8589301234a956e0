op: torch.linalg.det
numpy_reference: scipy.linalg.det
dtypes: [float32, float64]
dims: {B: 1..4, N: 1..16}
inputs:
  a: {shape: [B, N, N]}
known:
  - reason: The gradient at a singular matrix is zero, and not its cofactors (pytorch#104675).
    check: gradient
    device: cpu
    torch: 2.11..2.14
    when: torch.linalg.matrix_rank(a)[:, None, None] < N
  - reason: A subnormal pivot, which a singular matrix can come to, gives NaN.
    check: [reference, gradient]
    kind: nonfinite
    device: cpu
    torch: 2.11..2.14
    when: torch.linalg.matrix_rank(a, atol=finfo.tiny / finfo.eps, rtol=finfo.eps).min() < N
