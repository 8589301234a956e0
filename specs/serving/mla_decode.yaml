# Latent attention and its log-sum-exp, as FlashMLA's flash_mla_with_kvcache. All heads share one
# cached vector for each token. That is the key, and its first head_dim_v entries are the value.
op: kernels.py:mla_decode
reference: formulas.py:mla_decode
dtypes: [float16, bfloat16]
layout: last_contiguous
dims:
  {B: 1..3, L: 1..3, H: 1..16, Dv: [32, 64, 512], Rope: [16, 64], P: 1..4, Page: [16, 64], M: 1..3}
inputs:
  q: {shape: [B, L, H, Dv + Rope]}
  k_cache:
    shape: [P, Page, 1, Dv + Rope]
    unused: formulas.py:free_slots(k_cache, block_table, cache_seqlens)
  block_table:
    shape: [B, M]
    dtype: int32
    range: 0..P-1
    unused: torch.arange(M) * Page >= cache_seqlens[:, None]
    padding: -1
  cache_seqlens: {shape: [B], dtype: int32, range: L..M * Page}
  head_dim_v: Dv
  softmax_scale: [null, 1.0, 0.05]
  causal: [false, true]
output: [{shape: [B, L, H, Dv]}, {dtype: float32}]
invariance: {rows: B, pages: block_table}
checks: {gradient: false}
