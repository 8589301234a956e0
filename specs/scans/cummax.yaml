op: torch.cummax(x, dim).values
numpy_reference: np.maximum.accumulate
dims: {B: 1..32, N: 1..4096}
inputs:
  x: {shape: [B, N], also: [inf, -inf]}
  dim: axis(x)
