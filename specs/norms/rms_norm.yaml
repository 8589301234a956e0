op: F.rms_norm(x, [N], weight, eps)
reference: x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps) * weight
dims: {B: 1..128, N: 1..8192}
inputs:
  x: {shape: [B, N]}
  weight: {shape: [N]}
  eps: [1e-6, 1e-5, 1e-3]
