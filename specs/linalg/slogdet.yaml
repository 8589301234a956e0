op: torch.linalg.slogdet
numpy_reference: tuple(np.linalg.slogdet(a))
dtypes: [float32, float64]
dims: {B: 1..4, N: 1..33}
inputs:
  a: {shape: [B, N, N], values: invertible}
checks:
  gradient: {order: 2, forward: 2}
