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
  - &one_dim
    reason: It raises for a mask of one dim, though that broadcasts.
    check: exception
    of: IndexError
    device: cpu
    torch: 2.11..2.14
    when: attn_mask.dim() < 2
  - {<<: *one_dim, device: cuda, torch: 2.11}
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
