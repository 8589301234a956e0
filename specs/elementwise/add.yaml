op: torch.add(x, y, alpha=alpha)
numpy_reference: x + alpha * y
dtypes: [float32, float16, bfloat16, int64]
inputs:
  x: {shape: [...], broadcast: true}
  y: {shape: [...], broadcast: true}
  alpha: [1, -1, 3]
