# Divides by a given scale and saturates to float8, as vLLM's scaled_fp8_quant(x, scale)[0].
op: kernels.py:fp8_quantize
reference: formulas.py:to_fp8(x / scale)
dtypes: [bfloat16, float32]
dims: {M: 1..32, K: 1..2048}
inputs:
  x: {shape: [M, K], block: K}
  scale: {shape: [1], dtype: float32, range: 1e-30..1e30}
output: {dtype: float8_e4m3fn}
checks: {gradient: false}
