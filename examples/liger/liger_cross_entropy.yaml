extends: cross_entropy
op: liger.py:cross_entropy
dims: {B: 1..8}
# It writes its gradient over the logits.
inputs:
  logits: {mutated: scratch}
