op: x.exponential_(lambd)
inputs:
  x: {shape: [...], mutated: output}
  lambd: 0.001..1000.0
checks:
  sample: {follows: scipy.stats.expon(scale=1 / lambd)}
