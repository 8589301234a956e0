# Each token's experts and their weights, with ties in any order. After vLLM's fused_topk.
op: kernels.py:topk_softmax
reference: formulas.py:topk_softmax
dtypes: [float32, bfloat16]
dims: {T: 1..64, E: 1..512}
inputs:
  gating_output: {shape: [T, E]}
  topk: 1..min(E, 16)
  renormalize: [false, true]
output: [{dtype: float32}, {dtype: int32}]
checks:
  topk: {of: "formulas.py:scores(gating_output, topk, renormalize)"}
  gradient: false
