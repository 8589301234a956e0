# x times a matrix of int4 groups in AWQ's order, as vLLM's awq_gemm_triton without split_k_iters.
op: kernels.py:awq_gemm
reference: formulas.py:awq_gemm
dtypes: [float16]
dims: {M: 1..40, Group: [32, 64, 128], G: 1..4, K: Group * G, Words: 1..9, N: 8 * Words}
inputs:
  x: {shape: [M, K]}
  qweight: {shape: [K, Words], dtype: int32}
  scales: {shape: [G, N], range: 0..inf}
  qzeros: {shape: [G, Words], dtype: int32}
invariance: {rows: M}
checks: {gradient: false}
