op: row_softmax.py:good
reference: x.softmax(-1)
layout: last_contiguous
dims: {B: 1..8, N: 1..1024}
inputs:
  x: {shape: [B, N], values: logits}
