op: F.huber_loss
reference: formulas.py:huber_loss
inputs:
  x: {shape: [...]}
  target: {shape: [...]}
  reduction: [mean, sum, none]
  delta: [1.0, 0.125, 10.0]
