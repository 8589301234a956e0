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
known:
  - &modulo
    reason: Below 2^28 values, 32 random bits are taken modulo the range (pytorch#148175).
    check: sample
    kind: frequency
    device: cpu
    torch: 2.11..2.14
    when: 2**20 < high - low < 2**28
  - {<<: *modulo, device: cuda, torch: 2.11}
