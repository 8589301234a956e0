op: torch.distributions.Categorical(logits=logits).sample()
dims: {B: 1..256, N: 1..4096}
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
