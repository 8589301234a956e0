# Writes packed tokens to the ends of their sequences, as FlashInfer's op of this name with the NHD
# layout. Its arguments are made from append_indptr and seq_lens, which it does not take.
op: >
  kernels.py:append_paged_kv_cache(append_key, append_value, batch_indices, positions,
  paged_kv_cache, kv_indices, kv_indptr)
reference: >
  formulas.py:append_paged_kv_cache(append_key, append_value, append_indptr, seq_lens,
  paged_kv_cache, kv_indices, kv_indptr)
dtypes: [float16, bfloat16]
layout: last_contiguous
dims: {B: 1..4, T: 1..100, H: 1..3, D: [8, 64, 128], Page: [1, 5, 16, 32], Free: 0..4}
inputs:
  append_key: {shape: [T, H, D]}
  append_value: {shape: [T, H, D]}
  append_indptr: {shape: [B + 1], dtype: int32, values: offsets, total: T}
  seq_lens:
    {shape: [B], dtype: int32, range: 1..128, values: seq_lens.maximum(append_indptr.diff())}
  batch_indices:
    {shape: [T], dtype: int32, values: torch.repeat_interleave(append_indptr.diff().long())}
  positions:
    shape: [T]
    dtype: int32
    values: torch.arange(T) + (seq_lens - append_indptr[1:])[batch_indices.long()]
  kv_indptr:
    {shape: [B + 1], dtype: int32, values: "F.pad((seq_lens / Page).ceil().cumsum(0), (1, 0))"}
  kv_last_page_len: {shape: [B], dtype: int32, values: (seq_lens - 1) % Page + 1}
  kv_indices:
    {shape: ["kv_indptr[-1]"], dtype: int32, values: distinct, range: "0..kv_indptr[-1] + Free - 1"}
  paged_kv_cache: {shape: ["kv_indptr[-1] + Free", 2, Page, H, D], mutated: output, unused: true}
checks: {gradient: false}
