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
