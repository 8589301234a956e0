op: torch.fft.fft
numpy_reference: np.fft.fft
dtypes: [complex64, complex128]
dims: {B: 1..16, N: 1..4096}
inputs:
  x: {shape: [B, N]}
  n: [null, 1, N // 2 + 1, N + 3]
  dim: [-1]
  norm: [backward, forward, ortho]
