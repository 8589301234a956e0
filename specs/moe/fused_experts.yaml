# A layer of SwiGLU experts, after vLLM's fused_experts. The first half of w1 is the gate. An id of
# -1 marks a route that is skipped.
op: kernels.py:fused_experts
reference: formulas.py:fused_experts
dtypes: [float32, bfloat16]
dims: {T: 1..24, H: 1..40, N: 1..40, E: 1..6, K: 1..E}
inputs:
  # The ranges keep the products of several inputs within float32.
  hidden_states: {shape: [T, H], range: -1e4..1e4}
  w1:
    shape: [E, 2 * N, H]
    range: -1e4..1e4
    unused: &idle ~torch.isin(torch.arange(E), topk_ids)[:, None, None]
  w2: {shape: [E, H, N], range: -1e4..1e4, unused: *idle}
  topk_weights: {shape: [T, K], dtype: float32, range: -1e4..1e4, unused: topk_ids < 0}
  topk_ids: {shape: [T, K], dtype: int32, values: distinct, range: 0..E-1, also: [-1]}
invariance:
  rows: T
checks:
  gradient: false
