op: torch.fft.irfft
numpy_reference: np.fft.irfft
dtypes: [complex64, complex128]
dims: {B: 1..16, N: 2..2049}
inputs:
  x: {shape: [B, N]}
  n: [null, 2 * N - 1, N]
  dim: [-1]
  norm: [backward, forward, ortho]
known:
  - reason: In double, MKL loses two digits at lengths with a prime factor above 13.
    check: [reference, gradient]
    kind: values
    dtypes: [complex128]
    device: cpu
    torch: 2.11..2.14
    when: (2 * 3 * 5 * 7 * 11 * 13) ** 13 % (n or 2 * N - 2) != 0
  - reason: In double, cuFFT loses over a digit at lengths with a prime factor above 13.
    check: [reference, gradient]
    kind: values
    dtypes: [complex128]
    device: cuda
    torch: 2.11
    when: (2 * 3 * 5 * 7 * 11 * 13) ** 13 % (n or 2 * N - 2) != 0
  - reason: >
      At odd lengths cuFFT transforms two rows as one, so each gets the other's rounding error.
    check: [reference, gradient]
    device: cuda
    torch: 2.11
    when: B > 1 and (n or 0) % 2 == 1
