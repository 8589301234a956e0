# Where min is above max, max wins.
op: torch.clamp
numpy_reference: np.minimum(x if min is None else np.maximum(x, min), max)
inputs:
  x: {shape: [...], also: [inf, -inf, nan]}
  min: {shape: [...], optional: true, near: x, grad: false}
  max: {shape: [...], broadcast: true, near: x, grad: false}
