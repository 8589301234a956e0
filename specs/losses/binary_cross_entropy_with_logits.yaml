op: >
  F.binary_cross_entropy_with_logits(logits, target, weight, reduction=reduction,
  pos_weight=pos_weight)
reference: formulas.py:binary_cross_entropy_with_logits
dims: {B: 1..256, N: 1..1024}
inputs:
  logits: {shape: [B, N]}
  target: {shape: [B, N], range: 0..1}
  weight: {shape: [B, N], range: 0..inf, optional: true, broadcast: true, grad: false}
  reduction: [mean, sum, none]
  pos_weight: {shape: [N], range: 0..inf, optional: true, grad: false}
known:
  - reason: The backward works in half-precision steps, which cancel or overflow.
    check: gradient
    cause: half_arithmetic
    dtypes: [float16, bfloat16]
    device: cpu
    torch: 2.11..2.14
  - reason: The backward adds pos_weight * target and takes it away again, which loses digits.
    check: gradient
    of: logits
    kind: values
    device: cpu
    torch: 2.11..2.14
    when: pos_weight is not None and pos_weight * target > 1
  - reason: A mean's terms, or their sum, are stored in float16 first, and can overflow.
    check: reference
    kind: nonfinite
    dtypes: [float16]
    device: cpu
    torch: 2.11..2.14
    when: reduction == "mean"
  - reason: A loss is stored in float16 before it is weighted, and can overflow.
    check: reference
    kind: nonfinite
    dtypes: [float16]
    device: cpu
    torch: 2.11..2.14
    when: pos_weight is not None and ((1 + pos_weight * target) * (1 + logits.abs())).max() > 65504
