op: adapter.py:rms_norm_gated
reference: plain.py:rms_norm_gated
dtypes: [float32, bfloat16]
dims: {T: 1..140, D: 1..700}
inputs:
  x: {shape: [T, D]}
  g: {shape: [T, D]}
  weight: {shape: [D], optional: true}
  bias: {shape: [D], optional: true}
  activation: [swish, sigmoid]
# The backward loads the weight without `other`, and relies on 0 in the lanes past its end.
checks: {memory: {masked_loads: zero}}
