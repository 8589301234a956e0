# Adds a residual, and returns the norm of the sum, and the sum.
op: formulas.py:fused_add_rms_norm
reference: formulas.py:add_rms_norm
dims: {B: 1..128, N: 1..8192}
inputs:
  x: {shape: [B, N]}
  residual: {shape: [B, N]}
  weight: {shape: [N]}
  eps: [1e-6, 1e-5, 1e-3]
