# Updates param and both averages in place. `step` counts from 1, and includes this one.
op: steps.py:fused_adamw
reference: steps.py:adamw
layout: contiguous
dims: {N: 1..65536}
inputs:
  param: {shape: [N], mutated: output}
  grad: {shape: [N]}
  exp_avg: {shape: [N], mutated: output}
  exp_avg_sq: {shape: [N], range: 0..inf, mutated: output}
  step: 1..100000
  lr: 1e-6..1.0
  beta1: [0.9, 0.0, 0.95]
  beta2: [0.999, 0.95]
  eps: [1e-8, 1e-6]
  weight_decay: [0.01, 0.0, 0.1]
checks:
  gradient: false
invariants:
  - (out[2] >= 0).all()
