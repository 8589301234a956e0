op: torch.fft.rfft
numpy_reference: np.fft.rfft
dtypes: [float32, float64]
dims: {B: 1..64, N: 1..4096}
inputs:
  x: {shape: [B, N]}
  n: [null, 1, 16, 33]
  dim: axis(x)
  norm: [backward, forward, ortho]
