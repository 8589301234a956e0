# The first of equal maxima. NaN counts as the largest value.
op: torch.argmax
numpy_reference: np.argmax
dtypes: [float32, bfloat16, int64]
inputs:
  x: {shape: [...], also: [inf, -inf, nan]}
  dim: axis(x)
