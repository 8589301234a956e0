op: torch.linalg.vector_norm
numpy_reference: np.linalg.norm
inputs:
  x: {shape: [...]}
  ord: [2, 1, inf, 3]
  dim: axis(x)
  keepdim: [false, true]
invariants:
  - (out >= 0).all()
known:
  - reason: The backward divides by the stored norm, though that is subnormal in float16.
    check: gradient
    dtypes: [float16]
    device: cpu
    torch: 2.11..2.14
    when: x.norm(ord, dim, True) < 6.2e-5
