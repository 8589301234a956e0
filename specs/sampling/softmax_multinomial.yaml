# A policy's action, from logits in which some actions are masked.
op: logits.softmax(-1).multinomial(1)
dims: {B: 1..128, N: 1..50}
inputs:
  logits: {shape: [B, N], values: logits}
checks:
  sample: {logits: logits}
known:
  - reason: In float16 the CPU's multinomial now and then draws a masked entry (pytorch#192812).
    check: sample
    kind: masked
    dtypes: [float16]
    device: cpu
    torch: 2.11..2.14
