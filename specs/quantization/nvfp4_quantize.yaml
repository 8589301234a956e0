# Packed float4 codes and a float8 scale for each 16, as vLLM's scaled_fp4_quant.
# The scales are swizzled, and padded with zeros. `global_scale` is usually 448 * 6 / amax.
op: kernels.py:nvfp4_quantize
reference: formulas.py:nvfp4_quantize
dtypes: [bfloat16, float32]
dims: {M: 1..260, G: 1..10, K: 16 * G}
inputs:
  x: {shape: [M, K], block: 16}
  global_scale: {shape: [], dtype: float32, range: 1e-30..1e30}
output: [{dtype: uint8}, {dtype: float8_e4m3fn}]
checks: {gradient: false}
