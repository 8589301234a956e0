# (code - zero) * scale for int4 groups in AWQ's order, as vLLM's awq_dequantize_triton.
op: kernels.py:awq_dequantize
reference: formulas.py:awq_dequantize
dtypes: [float16, bfloat16]
dims: {Group: [32, 64, 128], G: 1..4, K: Group * G, Words: 1..34, N: 8 * Words}
inputs:
  qweight: {shape: [K, Words], dtype: int32}
  scales: {shape: [G, N], range: 0..inf}
  qzeros: {shape: [G, Words], dtype: int32}
checks: {gradient: false}
