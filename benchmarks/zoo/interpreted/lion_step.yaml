op: lion_step.py:good
reference: lion_step.py:reference
dtypes: [float32]
layout: contiguous
dims: {N: 1..4096}
inputs:
  p: {shape: [N], mutated: output}
  grad: {shape: [N]}
  exp_avg: {shape: [N], mutated: output}
  lr: [0.0001, 0.001, 0.01]
  wd: [0.0, 0.1]
  beta1: [0.9, 0.95]
  beta2: [0.98, 0.99]
