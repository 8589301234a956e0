op: F.mse_loss(x, target, reduction=reduction)
reference: formulas.py:reduced((x - target).square(), reduction)
inputs:
  x: {shape: [...]}
  target: {shape: [...], near: x}
  reduction: [mean, sum, none]
known:
  - reason: Each square is stored in float16 before the mean, and can overflow.
    check: reference
    kind: nonfinite
    dtypes: [float16]
    device: cpu
    torch: 2.11..2.14
    when: reduction == "mean" and (x - target).abs().max() > 255
  - reason: The backward of a mean scales by 1 / n first, which underflows float16.
    check: gradient
    kind: values
    dtypes: [float16]
    device: cpu
    torch: 2.11..2.14
    when: reduction == "mean"
