# Against a distribution, with one loss for each row.
op: F.cross_entropy(logits, target, reduction="none")
reference: -(target * logits.log_softmax(-1)).sum(-1)
dims: {B: 1..64, N: 1..8192}
inputs:
  logits: {shape: [B, N]}
  target: {shape: [B, N], values: probabilities}
