op: torch.fft.rfft
numpy_reference: np.fft.rfft
dtypes: [float32, float64]
dims: {B: 1..64, N: 1..4096}
inputs:
  x: {shape: [B, N]}
  n: [null, 1, 16, 33]
  dim: axis(x)
  norm: [backward, forward, ortho]
known:
  - reason: In double, MKL loses two digits at lengths with a prime factor above 13.
    check: [reference, gradient]
    kind: values
    dtypes: [float64]
    device: cpu
    torch: 2.11..2.14
    when: (2 * 3 * 5 * 7 * 11 * 13) ** 13 % (n or x.shape[dim]) != 0
