op: F.scaled_dot_product_attention(q, k, v, is_causal=causal)
reference: formulas.py:attention(q, k, v, causal=causal)
dims: {B: 1..2, H: 1..3, L: 1..256, S: 1..256, D: [16, 32, 64, 128]}
inputs:
  q: {shape: [B, H, L, D]}
  k: {shape: [B, H, S, D]}
  v: {shape: [B, H, S, D]}
  causal: [false, true]
known:
  - &misaligned
    reason: >
      CUDA's fused kernels take pointers and strides to be aligned to 16 bytes. Otherwise they raise,
      crash or read other memory (pytorch#183484).
    check: exception
    device: cuda
    torch: 2.11
    when: any(n % 8 for t in (q, k, v, *upstream) for n in (t.storage_offset(), *t.stride()[:-1]))
  - {<<: *misaligned, check: crash}
  - {<<: *misaligned, check: memory}
  - {<<: *misaligned, check: reference}
  - {<<: *misaligned, check: gradient}
