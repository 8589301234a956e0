op: torch.distributions.Categorical(logits=logits).sample()
dims: {B: 1..256, N: 1..4096}
inputs:
  logits: {shape: [B, N], values: logits}
checks:
  sample: {logits: logits}
