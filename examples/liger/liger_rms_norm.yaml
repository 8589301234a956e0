extends: rms_norm
op: liger.py:rms_norm
reference: references.py:rms_norm(x, weight, eps, offset)
dtypes: [float32, bfloat16]
dims: {B: 1..8}
inputs:
  weight: {shape: [N], optional: true}
  offset: [0.0, 1.0]
  casting: [llama, gemma]
# By default it writes its gradient over the upstream one.
checks: {memory: {upstream: scratch}}
