# One draw for each row.
op: torch.multinomial(probs, 1)
dims: {B: 1..256, N: 1..4096}
inputs:
  probs: {shape: [B, N], values: weights}
checks:
  sample: {weights: probs}
