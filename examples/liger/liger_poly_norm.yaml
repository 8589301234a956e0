op: liger.py:poly_norm
reference: references.py:poly_norm
dtypes: [float32, bfloat16]
dims: {B: 1..8, N: 1..8192}
inputs:
  x: {shape: [B, N]}
  weight: {shape: [3]}
  bias: {shape: []}
  eps: [1e-6, 1e-5]
# By default it writes its gradient over the upstream one.
checks: {memory: {upstream: scratch}}
