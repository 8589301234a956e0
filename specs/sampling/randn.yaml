op: torch.randn_like
inputs:
  like: {shape: [...]}
output: {shape: [...]}
checks:
  sample: {follows: scipy.stats.norm()}
