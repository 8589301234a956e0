# vLLM's reshape_and_cache_flash into a float8 cache. It divides by the scales, and saturates.
op: kernels.py:reshape_and_cache_fp8
reference: formulas.py:reshape_and_cache_fp8
dtypes: [float16, bfloat16]
layout: last_contiguous
dims: {P: 1..8, Page: [1, 8, 16, 32], T: 1..P * Page, H: 1..3, D: [8, 64, 80]}
inputs:
  key: {shape: [T, H, D], block: D, unused: true}
  value: {shape: [T, H, D], block: D, unused: true}
  key_cache: {shape: [P, Page, H, D], dtype: float8_e4m3fn, mutated: output, unused: true}
  value_cache: {shape: [P, Page, H, D], dtype: float8_e4m3fn, mutated: output, unused: true}
  slot_mapping: {shape: [T], dtype: int64, values: distinct, range: 0..P * Page - 1, also: [-1]}
  k_scale: {shape: [], dtype: float32, range: 1e-4..100}
  v_scale: {shape: [], dtype: float32, range: 1e-4..100}
checks: {gradient: false}
