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
known:
  - reason: >
      CUDA's fused kernels take pointers and strides to be aligned to 16 bytes. Otherwise they
      raise, crash or read other memory (pytorch#183484).
    check: [exception, crash, memory, reference, gradient]
    device: cuda
    torch: 2.11
    when: any(n % 8 for t in (q, k, v, *upstream) for n in (t.storage_offset(), *t.stride()[:-1]))
  - reason: >
      cuDNN's backward keeps the strides of the first upstream gradient that it saw with such
      inputs, so a later call of any layout can be wrong.
    check: [gradient, memory, crash]
    of: [q, k, v, q.grad, k.grad, v.grad, backward, forward]
    dtypes: [float16, bfloat16]
    device: cuda
    torch: 2.11
