# SciPy overflows on subnormals, where the result is -log|x|.
op: torch.lgamma
numpy_reference: np.where(abs(x) < 1e-300, -np.log(abs(x)), scipy.special.gammaln(x))
dtypes: [float32, float64]
inputs:
  x: {shape: [...]}
known:
  - reason: It overflows as soon as x * log(x) does, which is 1% early.
    check: reference
    kind: nonfinite
    dtypes: [float32]
    device: cpu
    torch: 2.11..2.14
    when: x > 4.03e36
