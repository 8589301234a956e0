# One query for each sequence, whose pages are indices[indptr[b]:indptr[b + 1]], as in FlashInfer's
# BatchDecodeWithPagedKVCacheWrapper with the NHD layout.
op: kernels.py:paged_decode_indptr
reference: formulas.py:paged_decode_indptr
dtypes: [float16, bfloat16]
layout: last_contiguous
dims: {B: 1..4, N: B..20, H: 1..2, G: 1..4, D: [16, 64, 128], P: 1..12, Page: [1, 5, 16, 32]}
inputs:
  q: {shape: [B, G * H, D]}
  paged_kv_cache:
    shape: [P, 2, Page, H, D]
    unused: formulas.py:free_slots_indptr(paged_kv_cache, indptr, indices, last_page_len)
  indptr: {shape: [B + 1], dtype: int32, values: offsets, total: N, lengths: 1..N}
  indices: {shape: [N], dtype: int32, range: 0..P-1}
  last_page_len: {shape: [B], dtype: int32, range: 1..Page}
  sm_scale: [null, 1.0, 0.05]
invariance: {packed: indptr, pages: indices}
checks: {gradient: false}
