# A layer of SwiGLU experts, after vLLM's fused_experts. The first half of w1 is the gate. An id of
# -1 marks a route that is skipped.
op: kernels.py:fused_experts
reference: formulas.py:fused_experts
dtypes: [float32, bfloat16]
dims: {T: 1..40, H: 1..48, N: 1..48, E: 1..8, K: 1..E}
inputs:
  hidden_states: {shape: [T, H], unused: true}
  w1: {shape: [E, 2 * N, H], unused: true}
  w2: {shape: [E, H, N], unused: true}
  topk_weights: {shape: [T, K], dtype: float32, unused: true}
  topk_ids: {shape: [T, K], dtype: int32, values: distinct, range: 0..E-1, also: [-1]}
invariance:
  rows: T
checks:
  gradient: false
