op: torch.topk
dims: {B: 1..32, N: 1..8192}
inputs:
  x: {shape: [B, N], also: [inf, -inf]}
  k: 1..N
checks:
  topk: {of: x}
