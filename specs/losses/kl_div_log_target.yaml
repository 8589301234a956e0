op: F.kl_div(log_probs, target, reduction=reduction, log_target=True)
reference: formulas.py:kl_div(log_probs, target, reduction, log_target=True)
dims: {B: 1..64, N: 1..8192}
inputs:
  log_probs: {shape: [B, N], values: log_probs.log_softmax(-1)}
  target: {shape: [B, N], values: target.log_softmax(-1)}
  reduction: [batchmean, sum, none]
