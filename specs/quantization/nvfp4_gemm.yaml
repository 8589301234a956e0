# alpha * a @ b.T for packed float4 with swizzled scales, as vLLM's cutlass_scaled_fp4_mm.
op: kernels.py:nvfp4_gemm
reference: formulas.py:nvfp4_gemm
dtypes: [bfloat16]
dims: {M: 1..160, Tiles: 1..5, N: 32 * Tiles, Pairs: 1..9, G: 2 * Pairs, K: 16 * G}
inputs:
  a: {shape: [M, K // 2], dtype: uint8}
  b: {shape: [N, K // 2], dtype: uint8}
  block_scale_a:
    shape: [(M + 127) // 128 * 128, (G + 3) // 4 * 4]
    dtype: float8_e4m3fn
    range: 0..448
    unused: true
  block_scale_b:
    shape: [(N + 127) // 128 * 128, (G + 3) // 4 * 4]
    dtype: float8_e4m3fn
    range: 0..448
    unused: true
  alpha: {shape: [], dtype: float32, range: 0..inf}
checks: {gradient: false}
