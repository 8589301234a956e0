# Self-attention in which each position sees itself and those before it.
op: F.scaled_dot_product_attention(q, k, v, is_causal=True)
reference: formulas.py:attention(q, k, v, causal=True)
dims: {B: 1..2, H: 1..3, L: 1..256, D: [16, 32, 64, 128]}
inputs:
  q: {shape: [B, H, L, D]}
  k: {shape: [B, H, L, D]}
  v: {shape: [B, H, L, D]}
invariants:
  - close(out[:, :, 0], v[:, :, 0])
