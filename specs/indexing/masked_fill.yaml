op: torch.masked_fill
reference: torch.where(mask, value, x)
inputs:
  x: {shape: [...], also: [inf, nan]}
  mask: {shape: [...], dtype: bool, broadcast: true}
  value: [0.0, -inf, 1.5, -10000.0]
