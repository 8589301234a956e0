op: torch.linalg.eigvalsh
# Without the entries that are too small to matter, which throw NumPy's LAPACK off too.
numpy_reference: np.linalg.eigvalsh(a * (abs(a) > 1e-32 * abs(a).max((1, 2), keepdims=True)))
dtypes: [float32, float64]
dims: {B: 1..4, N: 1..33}
inputs:
  # Equal eigenvalues have no gradient, and no one-sided ones that each entry lies between.
  a: {shape: [B, N, N], values: a.tril() + a.tril(-1).mT, grad: false}
invariants:
  - (out[:, :-1] <= out[:, 1:]).all()
known:
  - reason: LAPACK's method for eigenvalues alone loses digits if the entries span a wide range.
    check: reference
    kind: values
    device: cpu
    torch: 2.11..2.14
    when: a.abs().amax((1, 2))[:, None] > finfo.max**0.25 * a.abs().where(a != 0, inf).amin((1, 2))[:, None]
