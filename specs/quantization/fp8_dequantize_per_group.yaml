# Float8 codes times their 1x128 group's scale: the inverse of DeepGEMM's per_token_cast_to_fp8.
op: kernels.py:fp8_dequantize_blocks(x, scales, 1)
reference: formulas.py:dequantize(x, scales, 128)
dtypes: [bfloat16]
dims: {M: 1..64, K: 1..1024}
inputs:
  x: {shape: [M, K], dtype: float8_e4m3fn}
  scales: {shape: [M, (K + 127) // 128], dtype: float32, range: 0..inf}
invariance: {rows: {dim: M, exact: true}}
checks: {gradient: false}
