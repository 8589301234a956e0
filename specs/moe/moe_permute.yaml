# Sorts the T * K copies of the tokens by expert, stably. After vLLM's moe_permute. It gives the
# sorted rows, each expert's first row (int64, [E + 1]) and each copy's row (int32, [T * K]).
op: kernels.py:permute
reference: formulas.py:permute
dtypes: [float16, bfloat16]
dims: {T: 1..256, H: 1..256, E: 1..256, K: "1..min(E, 8)"}
inputs:
  hidden_states: {shape: [T, H]}
  topk_ids: {shape: [T, K], dtype: int32, values: distinct, range: 0..E-1}
  n_expert: E
checks:
  gradient: false
