op: policy.py:act
dtypes: [float32, float16]
dims: {B: 1..128, N: 1..50}
inputs:
  logits: {shape: [B, N], values: logits, range: -10..10}
checks:
  sample: {logits: logits}
