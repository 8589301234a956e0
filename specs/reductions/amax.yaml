op: torch.amax(x, -1)
numpy_reference: np.max(x, -1)
dims: {B: 1..64, N: 1..16384}
inputs:
  x: {shape: [B, N], also: [inf, -inf]}
