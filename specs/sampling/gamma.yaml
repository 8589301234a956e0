op: torch.distributions.Gamma(concentration, rate).sample()
# torch's CPU kernel has no half precision.
dtypes: [float32, float64]
inputs:
  concentration: {shape: [...], range: 0.001..10000}
  rate: {shape: [...], range: 0.001..10000}
checks:
  sample:
    follows: scipy.stats.gamma(concentration, scale=1 / rate)
