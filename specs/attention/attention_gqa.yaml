# Grouped-query attention: each key and value head serves G neighbouring query heads.
op: F.scaled_dot_product_attention(q, k, v, is_causal=causal, scale=scale, enable_gqa=True)
reference: formulas.py:attention(q, k, v, None, causal, scale)
dims: {B: 1..2, H: 1..3, G: 1..4, L: 1..128, S: 1..128, D: [16, 32, 64]}
inputs:
  q: {shape: [B, G * H, L, D]}
  k: {shape: [B, H, S, D]}
  v: {shape: [B, H, S, D]}
  causal: [false, true]
  scale: [null, 1.0, 0.05]
