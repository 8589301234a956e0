op: torch.bernoulli
inputs:
  p: {shape: [...], range: 0..1}
checks:
  sample: {follows: scipy.stats.bernoulli(p)}
