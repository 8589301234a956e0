# One query for each sequence, over a cache with a block table. The names are those of vLLM's
# paged_attention_v1, and the cache has its flash layout. An empty sequence may give anything.
op: kernels.py:paged_decode
reference: formulas.py:paged_decode
dtypes: [float16, bfloat16]
layout: last_contiguous
dims: {B: 1..4, H: 1..2, G: 1..4, D: [16, 64, 128], P: 1..12, Page: [8, 16, 32], M: 1..9}
inputs:
  query: {shape: [B, G * H, D]}
  key_cache: &cache
    shape: [P, Page, H, D]
    unused: formulas.py:free_slots(key_cache, block_tables, seq_lens)
  value_cache: *cache
  scale: [D ** -0.5, 1.0, 0.05]
  block_tables:
    shape: [B, M]
    dtype: int32
    range: 0..P-1
    unused: torch.arange(M) * Page >= seq_lens[:, None]
    padding: -1
  seq_lens: {shape: [B], dtype: int32, range: 0..M * Page}
output: {unused: "seq_lens[:, None, None] == 0"}
invariance: {rows: B, pages: block_tables}
checks: {gradient: false}
