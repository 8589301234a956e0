op: torch.fft.fft2
numpy_reference: np.fft.fft2
dtypes: [complex64, float32]
dims: {B: 1..4, H: 1..128, W: 1..128}
inputs:
  x: {shape: [B, H, W]}
