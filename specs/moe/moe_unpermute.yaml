# Each token's weighted sum of its experts' rows. After vLLM's moe_unpermute, but the result is
# returned, and an index of -1 marks a route that is skipped.
op: kernels.py:unpermute
reference: formulas.py:unpermute
dtypes: [float32, bfloat16]
dims: {T: 1..64, K: 1..8, Rows: T * K..640, H: 1..256}
inputs:
  permuted_hidden_states: {shape: [Rows, H], unused: true}
  topk_weights: {shape: [T, K], dtype: float32, unused: true}
  inv_permuted_idx: {shape: [T, K], dtype: int32, values: unique, range: 0..Rows-1, also: [-1]}
invariance:
  rows: T
checks:
  gradient: false
