extends: act.yaml
op: policy.py:rollout
inputs:
  logits: {unmasked: steps}
  steps: 1..min(N, 10)
checks:
  sample: {logits: logits, replacement: false}
