op: torch.sinh
numpy_reference: np.sinh
inputs:
  x: {shape: [...], also: [inf, -inf]}
known:
  - reason: The vectorised CPU kernel overflows as soon as exp(x) does (pytorch#48641).
    check: [reference, gradient]
    kind: nonfinite
    dtypes: [float32, bfloat16]
    device: cpu
    torch: 2.11..2.14
    when: x.abs() > 88.7
