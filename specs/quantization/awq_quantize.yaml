# Rounds a linear layer's weight to int4, between each group's least and largest value. It returns
# the qweight, scales and qzeros that vLLM's awq_dequantize_triton takes.
op: kernels.py:awq_quantize
reference: formulas.py:awq_quantize
dtypes: [float16, float32]
dims: {Group: [32, 64, 128], G: 1..4, K: Group * G, Words: 1..5, N: 8 * Words}
inputs:
  weight: {shape: [N, K], block: Group}
  group_size: Group
checks: {gradient: false}
