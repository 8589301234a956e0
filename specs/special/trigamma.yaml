# polygamma(1, x). SciPy is slow far below 0, so that half comes from the reflection formula.
op: torch.polygamma(1, x)
numpy_reference: >
  np.where(x > 0, scipy.special.zeta(2, abs(x)),
  (np.pi / np.sin(np.pi * (x - np.rint(x)))) ** 2 - scipy.special.zeta(2, 1 + abs(x)))
dtypes: [float32, float64]
inputs:
  x: {shape: [...]}
