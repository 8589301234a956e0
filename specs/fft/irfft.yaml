op: torch.fft.irfft
numpy_reference: np.fft.irfft
dtypes: [complex64, complex128]
dims: {B: 1..16, N: 2..2049}
inputs:
  x: {shape: [B, N]}
  n: [null, 2 * N - 1, N]
  dim: [-1]
  norm: [backward, forward, ortho]
