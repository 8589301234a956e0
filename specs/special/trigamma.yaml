# polygamma(1, x). SciPy is slow far below 0, so that half comes from the reflection formula.
op: torch.polygamma(1, x)
numpy_reference: >
  np.where(x > 0, tail := scipy.special.zeta(2, abs(x) + (x <= 0)),
  (np.pi / np.sin(np.pi * (x - np.rint(x)))) ** 2 - tail)
dtypes: [float32, float64]
inputs:
  # torch's backward takes time in proportion to -x, which is for ever on many of these inputs.
  x: {shape: [...], grad: false}
known:
  - reason: It rounds pi * x, and so misplaces its poles, the negative integers (pytorch#55357).
    check: reference
    device: cpu
    torch: 2.11..2.14
    when: (x - x.round()).abs() < -4 * finfo.eps * x
  - reason: Its series is cut off for float32, which leaves nine digits in float64.
    check: reference
    kind: values
    dtypes: [float64]
    device: cpu
    torch: 2.11..2.14
