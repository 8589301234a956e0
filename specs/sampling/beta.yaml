op: torch.distributions.Beta(concentration1, concentration0).sample()
# torch's CPU kernel has no half precision.
dtypes: [float32, float64]
inputs:
  concentration1: {shape: [...], range: 0.001..10000}
  concentration0: {shape: [...], range: 0.001..10000}
checks:
  sample:
    follows: scipy.stats.beta(concentration1, concentration0)
