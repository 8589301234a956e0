# Float8 codes and an E8M0 scale for each 32, as torchao's to_mx, but with the codes first.
# `floor` is the MX standard's rule for the scale, and `ceil` is torchao's RCEIL.
op: kernels.py:mxfp8_quantize
reference: formulas.py:mxfp8_quantize
dtypes: [bfloat16, float32]
dims: {M: 1..32, G: 1..32, K: 32 * G}
inputs:
  x: {shape: [M, K], block: 32}
  rounding: [floor, ceil]
output: [{dtype: float8_e4m3fn}, {dtype: float8_e8m0fnu}]
invariance: {rows: {dim: M, exact: true}}
checks: {gradient: false}
