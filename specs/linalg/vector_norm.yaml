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
  - reason: The backward divides by a power of the norm, kept in float16 (pytorch#43211).
    check: gradient
    dtypes: [float16]
    device: cpu
    torch: 2.11..2.14
    when: ~((6.2e-5 < (power := x.norm(ord, dim, True) ** (2 if ord == 3 else 1))) & (power < 65504))
  - reason: The backward counts the entries that tie for the maximum in float16, which overflows.
    check: gradient
    dtypes: [float16]
    device: cpu
    torch: 2.11..2.14
    when: ord == inf and (x.abs() == x.abs().amax(dim, True)).sum(dim, True) > 65504
