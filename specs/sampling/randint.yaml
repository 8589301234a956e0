op: torch.randint_like(like, low, high)
dtypes: [int64, int32]
inputs:
  like: {shape: [...]}
  low: -2**31..2**31 - 2
  high: low + 1..2**31 - 1
output: {shape: [...]}
checks:
  sample:
    follows: scipy.stats.randint(low, high)
