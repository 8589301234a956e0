# Float8 codes and a scale for each row, as vLLM's dynamic per-token scaled_fp8_quant.
# `scale_ub` caps a row's largest magnitude. A scale is at least 1 / (448 * 512).
op: kernels.py:fp8_quantize_per_token
reference: formulas.py:fp8_quantize_per_token
dtypes: [bfloat16, float32]
dims: {M: 1..16, K: 1..4096}
inputs:
  x: {shape: [M, K], block: K}
  scale_ub: {shape: [1], dtype: float32, range: 0..inf, optional: true}
output: [{dtype: float8_e4m3fn}, {dtype: float32}]
invariance: {rows: {dim: M, exact: true}}
checks: {gradient: false}
