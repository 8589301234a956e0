# Float8 codes and a scale for each 128x128 block, as DeepGEMM's per_block_cast_to_fp8.
# A scale is max(amax, 1e-4) / 448. `use_ue8m0` rounds it up to a power of two.
op: kernels.py:fp8_quantize_blocks(x, use_ue8m0, 128)
reference: formulas.py:fp8_quantize_blocks(x, use_ue8m0, (128, 128))
dtypes: [bfloat16, float32]
dims: {M: 1..300, K: 1..300}
inputs:
  x: {shape: [M, K], block: [128, 128]}
  use_ue8m0: [false, true]
output: [{dtype: float8_e4m3fn}, {dtype: float32}]
checks: {gradient: false}
