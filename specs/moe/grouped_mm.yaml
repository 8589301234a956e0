# A grouped GEMM in which `offs` holds each group's end, as in torch's grouped_mm. The rows after
# the last group are padding, in the input and in the output.
op: kernels.py:grouped_mm
reference: formulas.py:grouped_mm
dtypes: [float32, bfloat16]
dims: {E: 1..8, M: 1..160, K: 1..80, N: 1..80}
inputs:
  mat_a: {shape: [M, K], unused: true}
  mat_b: {shape: [E, K, N], unused: true}
  offs: {shape: [E], dtype: int32, values: sorted, range: 0..M}
output: {unused: "torch.arange(M)[:, None] >= offs[-1]"}
checks:
  gradient: false
