# SciPy's own i0 overflows early, so this scales its i0e in two halves.
op: torch.special.i0
numpy_reference: np.exp(abs(x) / 2) * scipy.special.i0e(x) * np.exp(abs(x) / 2)
dtypes: [float32, float64]
inputs:
  x: {shape: [...]}
