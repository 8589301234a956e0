op: torch.linalg.slogdet
numpy_reference: tuple(np.linalg.slogdet(a))
dtypes: [float32, float64]
dims: {B: 1..4, N: 1..33}
inputs:
  a: {shape: [B, N, N], values: invertible}
checks:
  gradient: {order: 2, forward: 2}
known:
  - reason: Nested forward mode leaves out the second derivative (pytorch#196697).
    check: gradient
    of: nested forward mode
    device: cpu
    torch: 2.11..2.14
