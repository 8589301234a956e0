op: torch.remainder
numpy_reference: np.remainder
inputs:
  x: {shape: [...]}
  y: {shape: [...], also: [inf, -inf]}
known:
  - reason: The vectorised CPU kernel gives NaN where x / y overflows float32 (pytorch#193753).
    check: reference
    kind: nonfinite
    dtypes: [float32, bfloat16]
    device: cpu
    torch: 2.11..2.14
    when: (x / y).abs() > 3.4e38
