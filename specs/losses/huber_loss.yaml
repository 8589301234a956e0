op: F.huber_loss
reference: formulas.py:huber_loss
inputs:
  x: {shape: [...]}
  target: {shape: [...]}
  reduction: [mean, sum, none]
  delta: [1.0, 0.125, 10.0]
known:
  - reason: The backward of a mean scales by 1 / n first, which underflows float16.
    check: gradient
    kind: values
    dtypes: [float16]
    device: cpu
    torch: 2.11..2.14
    when: reduction == "mean"
