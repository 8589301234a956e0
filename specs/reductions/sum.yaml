op: torch.sum(x, -1)
numpy_reference: np.sum(x, -1)
dims: {B: 1..64, N: 0..16384}
inputs:
  x: {shape: [B, N]}
