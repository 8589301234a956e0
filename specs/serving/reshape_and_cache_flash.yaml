# Writes each token to its slot of a paged cache, as vLLM's op of this name. Slot -1 is padding.
op: kernels.py:reshape_and_cache
reference: formulas.py:reshape_and_cache
dtypes: [float16, bfloat16]
layout: last_contiguous
dims: {P: 1..8, Page: [1, 8, 16, 32], T: 1..P * Page, H: 1..4, D: [8, 64, 80, 128]}
inputs:
  key: {shape: [T, H, D], unused: true}
  value: {shape: [T, H, D], unused: true}
  key_cache: {shape: [P, Page, H, D], mutated: output, unused: true}
  value_cache: {shape: [P, Page, H, D], mutated: output, unused: true}
  slot_mapping: {shape: [T], dtype: int64, values: distinct, range: 0..P * Page - 1, also: [-1]}
checks: {gradient: false}
