# Merges the attention over two sets of keys, as vLLM's op of this name. An empty set has a
# log-sum-exp of -inf. If both are empty, the output may be anything.
op: kernels.py:merge_attn_states
reference: formulas.py:merge_attn_states
dtypes: [float32, bfloat16]
layout: contiguous
dims: {T: 1..128, H: 1..8, D: [8, 64, 96, 128]}
inputs:
  output: {shape: [T, H, D], mutated: output}
  prefix_output: {shape: [T, H, D]}
  prefix_lse: {shape: [H, T], dtype: float32, values: logits, unmasked: 0}
  suffix_output: {shape: [T, H, D]}
  suffix_lse: {shape: [H, T], dtype: float32, values: logits, unmasked: 0}
  output_lse: {shape: [H, T], dtype: float32, mutated: output}
output:
  - {unused: "(prefix_lse.isinf() & suffix_lse.isinf()).T[..., None]"}
  - {dtype: float32}
invariance: {rows: T}
checks: {gradient: false}
