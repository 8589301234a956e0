# Attention over packed sequences, and its log-sum-exp, as flash-attention's flash_attn_varlen_func.
# The causal mask is aligned to the end. A query that sees no key gives 0, and any log-sum-exp.
op: kernels.py:attention_varlen
reference: formulas.py:attention_varlen(q, k, v, cu_seqlens_q, cu_seqlens_k, softmax_scale, causal)
dtypes: [float16, bfloat16]
layout: last_contiguous
dims: {B: 1..4, Tq: 1..160, Tk: 1..200, H: 1..2, G: 1..3, D: [16, 32, 64]}
inputs:
  q: {shape: [Tq, G * H, D]}
  k: {shape: [Tk, H, D]}
  v: {shape: [Tk, H, D]}
  cu_seqlens_q: {shape: [B + 1], dtype: int32, values: offsets, total: Tq}
  cu_seqlens_k: {shape: [B + 1], dtype: int32, values: offsets, total: Tk}
  max_seqlen_q: cu_seqlens_q.diff().max()
  max_seqlen_k: cu_seqlens_k.diff().max()
  softmax_scale: [null, 1.0, 0.05]
  causal: [false, true]
output:
  - {shape: [Tq, G * H, D]}
  - {dtype: float32, unused: "formulas.py:sees_no_key(cu_seqlens_q, cu_seqlens_k, causal)"}
invariance: {packed: [cu_seqlens_q, cu_seqlens_k]}
checks: {gradient: false}
