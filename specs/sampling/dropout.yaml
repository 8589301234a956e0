op: F.dropout(x, p)
inputs:
  # Scaled by 1 / (1 - p), these still fit float16.
  x: {shape: [...], range: -500..500}
  p: 0.0..0.99
invariants:
  - close(out, x.double() / (1 - p) * (out != 0))
checks:
  sample:
    of: out != 0
    follows: scipy.stats.bernoulli((1 - p) * (x != 0))
known:
  - reason: In half precision, a CUDA call reuses half of the random numbers of the call before it.
    check: sample
    kind: independence
    dtypes: [float16, bfloat16]
    device: cuda
    torch: 2.11
