op: torch.sinh
numpy_reference: np.sinh
inputs:
  x: {shape: [...], also: [inf, -inf]}
known:
  - &early
    reason: The vectorised CPU kernel overflows as soon as exp(x) does (pytorch#48641).
    check: [reference, gradient]
    kind: nonfinite
    dtypes: [bfloat16]
    device: cpu
    torch: 2.11..2.14
    when: x.abs() > 88.7
  - {<<: *early, dtypes: [float32], torch: 2.11..2.13}
