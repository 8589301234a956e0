op: torch.logcumsumexp
numpy_reference: np.logaddexp.accumulate
dims: {B: 1..32, N: 1..2048}
inputs:
  x: {shape: [B, N]}
  dim: axis(x)
