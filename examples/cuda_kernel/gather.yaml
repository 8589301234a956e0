op: gather.py:gather
reference: table[indices]
dtypes: [float32]
dims: {N: 1..4096, M: 1..4096}
inputs:
  table: {shape: [N], grad: false}
  indices: {shape: [M], dtype: int64, range: -N..N-1}
