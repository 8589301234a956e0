# Depthwise, and over the past only, as in Mamba.
op: F.conv1d(x, weight[:, None], bias, padding=K - 1, groups=C)[..., :L]
numpy_reference: formulas.py:causal
dims: {B: 1..4, C: 1..128, L: 1..1024, K: 2..4}
inputs:
  x: {shape: [B, C, L]}
  weight: {shape: [C, K]}
  bias: {shape: [C], optional: true}
known:
  - reason: Without oneDNN for the dtype, the backward adds up its terms in half precision.
    check: gradient
    cause: half_accumulation
    dtypes: [float16, bfloat16]
    device: cpu
    torch: 2.11..2.14
