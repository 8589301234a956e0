op: torch.erf
numpy_reference: scipy.special.erf
inputs:
  x: {shape: [...], also: [inf, -inf]}
invariants:
  - (out.abs() <= 1).all()
known:
  - reason: In half precision the CPU kernel's error is absolute, which swamps small results.
    check: reference
    dtypes: [float16, bfloat16]
    device: cpu
    torch: 2.11..2.14
    when: x.abs() < 1e-3
