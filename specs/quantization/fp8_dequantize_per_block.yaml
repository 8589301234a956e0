# Float8 codes times their 128x128 block's scale: the inverse of DeepGEMM's per_block_cast_to_fp8.
op: kernels.py:fp8_dequantize_blocks(x, scales, 128)
reference: formulas.py:dequantize(x, scales, (128, 128))
dtypes: [bfloat16]
dims: {M: 1..400, K: 1..400}
inputs:
  x: {shape: [M, K], dtype: float8_e4m3fn}
  scales: {shape: [(M + 127) // 128, (K + 127) // 128], dtype: float32, range: 0..inf}
checks: {gradient: false}
