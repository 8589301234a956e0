op: chained_scan.py:good
reference: x.cumsum(0)
layout: contiguous
dims: {N: 1..2048}
inputs:
  x: {shape: [N]}
