op: F.scaled_dot_product_attention(q, k, v, is_causal=causal)
dims: {B: 1..2, H: 1..3, L: 1..256, S: 1..256, D: [16, 32, 64, 128]}
inputs:
  q: {shape: [B, H, L, D]}
  k: {shape: [B, H, S, D]}
  v: {shape: [B, H, S, D]}
  causal: [false, true]
