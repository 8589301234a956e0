op: column_sum.py:good
reference: x.sum(0)
layout: last_contiguous
dims: {M: 1..256, N: 1..64}
inputs:
  x: {shape: [M, N]}
