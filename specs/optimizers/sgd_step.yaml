# Updates param and momentum_buffer in place.
op: steps.py:fused_sgd
reference: steps.py:sgd
layout: contiguous
dims: {N: 1..65536}
inputs:
  param: {shape: [N], mutated: output}
  grad: {shape: [N]}
  momentum_buffer: {shape: [N], mutated: output}
  lr: 1e-6..1.0
  momentum: [0.9, 0.5, 0.99]
  dampening: [0.0, 0.25]
  weight_decay: [0.0, 1e-4, 0.1]
  nesterov: [false, dampening == 0]
checks:
  gradient: false
known:
  - reason: The vectorised CPU kernel loses the update, and spoils momentum (pytorch#191763).
    check: [reference, memory]
    dtypes: [float16, bfloat16]
    device: cpu
    torch: 2.11..2.13
    when: N >= 8
