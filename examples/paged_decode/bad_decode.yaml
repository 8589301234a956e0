op: decode.py:decode
reference: decode.py:reference
dtypes: [float16]
dims: {B: 1..4, P: 1..16, M: 1..8, Page: [4, 16], D: [2, 64]}
inputs:
  q: {shape: [B, D]}
  k_cache: {shape: [P, Page, D], unused: true}
  v_cache: {shape: [P, Page, D], unused: true}
  block_table: {shape: [B, M], dtype: int32, range: 0..P-1}
  seq_lens: {shape: [B], dtype: int32, range: 1..M * Page}
checks: {gradient: false}
