# True in the mask means that a key is seen. Each query sees at least one.
op: F.scaled_dot_product_attention
reference: formulas.py:attention
dims: {B: 1..2, H: 1..3, L: 1..128, S: 1..256, D: [16, 32, 64]}
inputs:
  q: {shape: [B, H, L, D]}
  k: {shape: [B, H, S, D]}
  v: {shape: [B, H, S, D]}
  attn_mask: {shape: [B, H, L, S], values: mask, broadcast: true}
known:
  - reason: The CPU kernel raises for a mask of one dim, though that broadcasts.
    check: exception
    of: IndexError
    device: cpu
    torch: 2.11..2.14
    when: attn_mask.dim() < 2
