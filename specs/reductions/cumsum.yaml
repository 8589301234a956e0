op: torch.cumsum(x, -1)
numpy_reference: np.cumsum(x, -1)
dims: {B: 1..32, N: 1..8192}
inputs:
  x: {shape: [B, N]}
