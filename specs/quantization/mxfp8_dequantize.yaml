# Float8 codes times an E8M0 scale for each 32, as torchao's to_dtype.
op: kernels.py:mxfp8_dequantize
reference: formulas.py:dequantize(x, scales, 32)
dtypes: [bfloat16]
dims: {M: 1..32, G: 1..32, K: 32 * G}
inputs:
  x: {shape: [M, K], dtype: float8_e4m3fn}
  scales: {shape: [M, G], dtype: float8_e8m0fnu}
invariance: {rows: {dim: M, exact: true}}
checks: {gradient: false}
