op: F.mse_loss(x, target, reduction=reduction)
reference: formulas.py:reduced((x - target).square(), reduction)
inputs:
  x: {shape: [...]}
  target: {shape: [...], near: x}
  reduction: [mean, sum, none]
