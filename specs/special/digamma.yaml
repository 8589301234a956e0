op: torch.digamma
numpy_reference: scipy.special.digamma
dtypes: [float32, float64]
inputs:
  x: {shape: [...]}
known:
  - reason: At the poles its derivative, the trigamma function, is finite (pytorch#55357).
    check: gradient
    device: cpu
    torch: 2.11..2.14
    when: (x < 0) & (x == x.round())
