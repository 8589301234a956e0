op: adapter.py:group_norm(x, weight, bias, residual, prenorm=True, is_rms_norm=rms, num_groups=G)
reference: plain.py:group_norm(x, weight, bias, residual, rms, G)
dtypes: [float32, bfloat16]
dims: {T: 1..140, G: 1..3, D: 1..700}
inputs:
  x: {shape: [T, G * D]}
  weight: {shape: [G * D], optional: true}
  bias: {shape: [G * D], optional: true}
  residual: {shape: [T, G * D], optional: true}
  rms: [false, true]
# The backward loads the weight without `other`, and relies on 0 in the lanes past its end.
checks: {memory: {masked_loads: zero}}
