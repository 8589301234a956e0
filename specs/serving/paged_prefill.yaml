# Causal attention of packed queries, each sequence's following context_lens earlier tokens, as in
# vLLM's chunked prefill. The cache already holds the new tokens, so a kernel's seq_lens or
# seqused_k is context_lens + query_start_loc.diff().
op: kernels.py:paged_prefill
reference: formulas.py:paged_prefill
dtypes: [float16, bfloat16]
layout: last_contiguous
dims:
  {B: 1..4, H: 1..2, G: 1..3, D: [16, 32, 64], P: 1..12, Page: [8, 16, 32], M: 1..6, T: 1..M * Page}
inputs:
  query: {shape: [T, G * H, D]}
  key_cache: &cache
    shape: [P, Page, H, D]
    unused: formulas.py:free_slots(key_cache, block_tables, context_lens + query_start_loc.diff())
  value_cache: *cache
  scale: [D ** -0.5, 1.0, 0.05]
  block_tables:
    shape: [B, M]
    dtype: int32
    range: 0..P-1
    unused: torch.arange(M) * Page >= (context_lens + query_start_loc.diff())[:, None]
    padding: -1
  query_start_loc: {shape: [B + 1], dtype: int32, values: offsets, total: T}
  context_lens: {shape: [B], dtype: int32, range: 0..M * Page - query_start_loc.diff().max()}
invariance: {packed: query_start_loc, pages: block_tables}
checks: {gradient: false}
