# In training. It updates the running statistics in place, with the unbiased variance.
op: F.batch_norm(x, running_mean, running_var, weight, bias, True, momentum, eps)
reference: formulas.py:batch_norm
dims: {B: 2..64, C: 1..128, H: 1..32, W: 1..32}
inputs:
  x: {shape: [B, C, H, W]}
  running_mean: {shape: [C], mutated: output, grad: false}
  running_var: {shape: [C], range: 0..inf, mutated: output, grad: false}
  weight: {shape: [C], optional: true}
  bias: {shape: [C], optional: true}
  momentum: [0.1, 0.01, 1.0]
  eps: [1e-5, 1e-3]
known:
  - reason: At a width of 1, the backward mistakes channels-last strides for contiguous ones.
    check: gradient
    device: cpu
    torch: 2.11..2.14
    when: W == 1 and C > 1 and (x.stride(1) == 1) != (upstream[0].stride(1) == 1)
  - reason: For channels-last inputs, the backward reads the weight as if it were contiguous.
    check: [gradient, memory]
    of: [x, x.grad]
    device: cpu
    torch: 2.11..2.14
    when: weight is not None and weight.stride(0) != 1 and x.stride(1) == 1
  - reason: Where a tensor is not contiguous it works in float16 steps, which leave the range.
    check: [reference, gradient]
    cause: half_arithmetic
    dtypes: [float16]
    device: cpu
    torch: 2.11..2.14
    when: >
      not all(t is None or t.is_contiguous()
      for t in (x, running_mean, running_var, weight, bias, *upstream))
      or any((x.stride(1) == 1) != (g.stride(1) == 1) for g in upstream[:1])
