# Where min is above max, max wins.
op: torch.clamp
numpy_reference: np.minimum(x if min is None else np.maximum(x, min), max)
inputs:
  x: {shape: [...], also: [inf, -inf, nan]}
  min: {shape: [...], optional: true, near: x, grad: false}
  max: {shape: [...], broadcast: true, near: x, grad: false}
known:
  - reason: Where x and both bounds are equal, the result is constant and the gradient is 1.
    check: gradient
    of: x
    kind: slope
    device: cpu
    torch: 2.11..2.14
    when: min is not None and (x == min) & (min == max)
