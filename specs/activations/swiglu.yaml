op: F.silu(gate) * up
reference: gate * torch.sigmoid(gate) * up
dims: {B: 1..64, N: 1..8192}
inputs:
  gate: {shape: [B, N]}
  up: {shape: [B, N]}
