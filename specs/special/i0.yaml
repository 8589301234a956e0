# SciPy's own i0 overflows early, so this scales its i0e in two halves.
op: torch.special.i0
numpy_reference: np.exp(abs(x) / 2) * scipy.special.i0e(x) * np.exp(abs(x) / 2)
dtypes: [float32, float64]
inputs:
  x: {shape: [...]}
known:
  - reason: It overflows as soon as exp(x) does (pytorch#192293).
    check: [reference, gradient]
    kind: nonfinite
    device: cpu
    torch: 2.11..2.14
    when: x.abs() > math.log(finfo.max)
