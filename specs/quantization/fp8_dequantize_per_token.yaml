# Float8 codes times their row's scale: the inverse of vLLM's per-token scaled_fp8_quant.
op: kernels.py:fp8_dequantize_per_token
reference: x * scales
dtypes: [bfloat16]
dims: {M: 1..32, K: 1..4096}
inputs:
  x: {shape: [M, K], dtype: float8_e4m3fn}
  scales: {shape: [M, 1], dtype: float32, range: 0..inf}
invariance: {rows: {dim: M, exact: true}}
checks: {gradient: false}
