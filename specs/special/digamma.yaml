op: torch.digamma
numpy_reference: scipy.special.digamma
dtypes: [float32, float64]
inputs:
  x: {shape: [...]}
known:
  - reason: Its derivative, the trigamma function, misplaces its poles (pytorch#55357).
    check: gradient
    device: cpu
    torch: 2.11..2.14
    when: (x - x.round()).abs() < -4 * finfo.eps * x
