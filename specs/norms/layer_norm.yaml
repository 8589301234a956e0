op: F.layer_norm(x, [N], weight, bias, eps)
reference: >
  (x - x.mean(-1, keepdim=True))
  * torch.rsqrt(x.var(-1, correction=0, keepdim=True) + eps) * weight + bias
dims: {B: 1..128, N: 1..8192}
inputs:
  x: {shape: [B, N]}
  weight: {shape: [N]}
  bias: {shape: [N]}
  eps: [1e-5, 1e-6, 1e-3]
known:
  - reason: The CPU backward adds up the rows of these two gradients in half precision.
    check: gradient
    cause: half_accumulation
    of: [weight, bias]
    dtypes: [float16, bfloat16]
    device: cpu
    torch: 2.11..2.14
  - reason: The CPU backward multiplies x and its mean apart, which overflows in a huge constant row.
    check: gradient
    of: x
    kind: nonfinite
    dtypes: [float32, bfloat16]
    device: cpu
    torch: 2.11..2.14
    when: ((x == x[..., :1]) & (x.abs() > 1e8)).all(-1, True)
