op: torch.cumprod
numpy_reference: np.cumprod
dims: {B: 1..32, N: 1..512}
inputs:
  x: {shape: [B, N]}
  dim: axis(x)
