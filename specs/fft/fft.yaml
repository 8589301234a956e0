op: torch.fft.fft
numpy_reference: np.fft.fft
dtypes: [complex64, complex128]
dims: {B: 1..16, N: 1..4096}
inputs:
  x: {shape: [B, N]}
  n: [null, 1, N // 2 + 1, N + 3]
  dim: [-1]
  norm: [backward, forward, ortho]
known:
  - reason: In double, MKL loses two digits at lengths with a prime factor above 13.
    check: [reference, gradient]
    kind: values
    dtypes: [complex128]
    device: cpu
    torch: 2.11..2.14
    when: (2 * 3 * 5 * 7 * 11 * 13) ** 13 % (n or N) != 0
  - reason: In double, cuFFT loses over a digit at lengths with a prime factor above 13.
    check: [reference, gradient]
    kind: values
    dtypes: [complex128]
    device: cuda
    torch: 2.11
    when: (2 * 3 * 5 * 7 * 11 * 13) ** 13 % (n or N) != 0
