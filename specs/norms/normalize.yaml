op: F.normalize
reference: x / (x.abs() ** p).sum(dim, keepdim=True).pow(1 / p).clamp(min=eps)
inputs:
  x: {shape: [...]}
  p: [2.0, 1.0]
  dim: axis(x)
  eps: [1e-12, 1e-3]
known:
  - reason: In float16, eps rounds to 0 (pytorch#32137), and a norm can overflow.
    check: [reference, gradient]
    dtypes: [float16]
    device: cpu
    torch: 2.11..2.14
    when: ~((6.2e-5 < (size := x.norm(p, dim, True))) & (size < 65504))
