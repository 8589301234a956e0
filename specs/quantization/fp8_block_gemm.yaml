# a @ b.T in float8, with scales for 1x128 groups of a and 128x128 blocks of b, as DeepGEMM's
# fp8_gemm_nt((a, a_scales), (b, b_scales), d) and vLLM's w8a8_triton_block_scaled_mm.
op: kernels.py:fp8_block_gemm
reference: formulas.py:fp8_block_gemm
dtypes: [bfloat16]
dims: {M: 1..80, N: 1..300, K: 1..512, G: (K + 127) // 128}
inputs:
  a: {shape: [M, K], dtype: float8_e4m3fn}
  b: {shape: [N, K], dtype: float8_e4m3fn}
  a_scales: {shape: [M, G], dtype: float32, range: 0..inf}
  b_scales: {shape: [(N + 127) // 128, G], dtype: float32, range: 0..inf}
accuracy: float8_accumulator
invariance: {rows: M}
checks: {gradient: false}
