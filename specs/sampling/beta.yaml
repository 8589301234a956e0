op: torch.distributions.Beta(concentration1, concentration0).sample()
# torch's CPU kernel has no half precision.
dtypes: [float32, float64]
inputs:
  concentration1: {shape: [...], range: 0.001..10000}
  concentration0: {shape: [...], range: 0.001..10000}
checks:
  sample:
    follows: scipy.stats.beta(concentration1, concentration0)
known:
  - &underflow
    reason: With tiny concentrations, the two gamma draws behind it underflow (pytorch#15738).
    check: sample
    kind: frequency
    device: cpu
    torch: 2.11..2.14
    when: torch.minimum(concentration1, concentration0) < 0.02
  - <<: *underflow
    device: cuda
    torch: 2.11
    when: torch.minimum(concentration1, concentration0) < 0.1
