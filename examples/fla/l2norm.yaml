op: adapter.py:l2norm
reference: plain.py:l2norm
dtypes: [float32, bfloat16]
dims: {T: 1..140, D: 1..700}
inputs:
  x: {shape: [T, D]}
known:
  - reason: l2norm asserts on the stride of a last dim of size 1.
    check: exception
    of: AssertionError
    kind: l2norm.py:120
    when: D == 1
