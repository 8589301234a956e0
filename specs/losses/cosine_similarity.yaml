op: F.cosine_similarity
reference: formulas.py:cosine_similarity
inputs:
  x1: {shape: [...]}
  x2: {shape: [...], broadcast: true}
  dim: axis(x1)
  eps: [1e-8, 1e-3]
known:
  - reason: In float16, eps rounds to 0 and a norm can overflow.
    check: [reference, gradient]
    dtypes: [float16]
    device: cpu
    torch: 2.11..2.14
    when: >
      any(((n > 65504) | (n < 6.2e-5)).any() for n in (x.norm(dim=dim) for x in torch.broadcast_tensors(x1, x2)))
  - reason: Below eps, the backward treats the clamped norm as if it still varied.
    check: gradient
    device: cpu
    torch: 2.11..2.14
    when: any((x.norm(dim=dim) < eps).any() for x in torch.broadcast_tensors(x1, x2))
