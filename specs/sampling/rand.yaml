op: torch.rand_like
inputs:
  like: {shape: [...]}
output: {shape: [...]}
invariants:
  - out.max() < 1
checks:
  sample: {follows: scipy.stats.uniform()}
