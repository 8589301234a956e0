op: F.instance_norm(x, weight=weight, bias=bias, eps=eps)
reference: formulas.py:group_norm(x, C, weight, bias, eps)
dims: {B: 1..8, C: 1..64, L: 2..4096}
inputs:
  x: {shape: [B, C, L]}
  weight: {shape: [C], optional: true}
  bias: {shape: [C], optional: true}
  eps: [1e-5, 1e-3]
known:
  - reason: The backward adds up the batch for these two gradients in half precision.
    check: gradient
    cause: half_accumulation
    of: [weight, bias]
    dtypes: [float16, bfloat16]
    device: cpu
    torch: 2.11..2.14
  - reason: Where a tensor is not contiguous it works in float16 steps, which leave the range.
    check: [reference, gradient]
    cause: half_arithmetic
    dtypes: [float16]
    device: cpu
    torch: 2.11..2.14
    when: not all(t is None or t.is_contiguous() for t in (x, weight, bias, *upstream))
