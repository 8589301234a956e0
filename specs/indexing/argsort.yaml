# Stable: ties keep their order.
op: torch.argsort(x, dim=dim, stable=True)
numpy_reference: np.argsort(x, dim, kind="stable")
dtypes: [float32, bfloat16, int64]
inputs:
  x: {shape: [...], also: [inf, -inf, nan]}
  dim: axis(x)
