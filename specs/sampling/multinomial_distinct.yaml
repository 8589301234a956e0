# Without replacement, in the order of drawing.
op: torch.multinomial(probs, num_samples)
dims: {B: 1..256, N: 2..4096}
inputs:
  probs: {shape: [B, N], values: weights, unmasked: num_samples}
  num_samples: 2..min(N, 64)
checks:
  sample: {weights: probs, replacement: false}
