op: torch.add(x, y, alpha=alpha)
reference: x + alpha * torch.broadcast_tensors(x, y)[1]
dtypes: [float32, float16, bfloat16, int64]
inputs:
  x: {shape: [...], broadcast: true}
  y: {shape: [...], broadcast: true}
  alpha: [1, -1, 3]
