op: torch.prod
numpy_reference: np.prod
dims: {B: 1..64, N: 1..512}
inputs:
  x: {shape: [B, N]}
  dim: axis(x)
