extends: kl_div
op: liger.py:kl_div
dtypes: [float32, bfloat16]
# A block holds up to 16,384 columns.
dims: {B: 1..8, N: 1..40000}
inputs:
  reduction: [batchmean, mean, sum, none]
output: {dtype: float32}
