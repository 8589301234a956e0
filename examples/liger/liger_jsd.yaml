op: liger.py:jsd
reference: references.py:jsd
dtypes: [float32, bfloat16]
# A block holds up to 4,096 columns.
dims: {B: 1..8, N: 1..10000}
inputs:
  log_q: {shape: [B, N], values: log_q.log_softmax(-1)}
  log_p: {shape: [B, N], values: log_p.log_softmax(-1), grad: false}
  labels: {shape: [B], dtype: int64, range: 0..N-1, also: [-100], optional: true}
  beta: [0.5, 0.0, 0.1, 0.9, 1.0]
