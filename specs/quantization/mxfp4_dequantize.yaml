# Packed float4 codes, low nibble first, times an E8M0 scale for each 32, as torchao's to_dtype.
op: kernels.py:mxfp4_dequantize
reference: formulas.py:mxfp4_dequantize
dtypes: [bfloat16]
dims: {M: 1..32, G: 1..32, K: 32 * G}
inputs:
  packed: {shape: [M, K // 2], dtype: uint8}
  scales: {shape: [M, G], dtype: float8_e8m0fnu}
invariance: {rows: {dim: M, exact: true}}
checks: {gradient: false}
