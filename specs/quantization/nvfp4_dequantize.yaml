# Packed float4 codes times their swizzled scales, over `global_scale`: the inverse of vLLM's
# scaled_fp4_quant.
op: kernels.py:nvfp4_dequantize
reference: formulas.py:nvfp4_dequantize
dtypes: [bfloat16]
dims: {M: 1..260, G: 1..16, K: 16 * G}
inputs:
  packed: {shape: [M, K // 2], dtype: uint8}
  scales:
    shape: [(M + 127) // 128 * 128, (G + 3) // 4 * 4]
    dtype: float8_e4m3fn
    range: 0..448
    unused: true
  global_scale: {shape: [], dtype: float32, range: 1e-30..1e30}
checks: {gradient: false}
