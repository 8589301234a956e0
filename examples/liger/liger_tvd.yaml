op: liger.py:tvd
reference: references.py:tvd
dtypes: [float32, bfloat16]
# A block holds up to 16,384 columns.
dims: {B: 1..8, N: 1..40000}
inputs:
  p: {shape: [B, N], values: probabilities}
  q: {shape: [B, N], values: probabilities, grad: false}
  labels: {shape: [B], dtype: int64, range: 0..N-1, also: [-100], optional: true}
  reduction: [batchmean, mean, sum, none]
output: {dtype: float32}
known:
  - reason: Each block is added up in bfloat16, although the result is float32.
    check: reference
    cause: half_accumulation
    dtypes: [bfloat16]
