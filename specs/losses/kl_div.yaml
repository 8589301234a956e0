op: F.kl_div(log_probs, target, reduction=reduction)
reference: formulas.py:kl_div
dims: {B: 1..64, N: 1..8192}
inputs:
  log_probs: {shape: [B, N], values: log_probs.log_softmax(-1)}
  target: {shape: [B, N], values: probabilities, grad: false}
  reduction: [batchmean, sum, none]
