# Many draws for each row. torch searches a running total here, and races the entries otherwise.
op: torch.multinomial(probs, num_samples, replacement=True)
dims: {B: 1..256, N: 1..65536}
inputs:
  probs: {shape: [B, N], values: weights}
  num_samples: 2..256
checks:
  sample: {weights: probs, replacement: true}
