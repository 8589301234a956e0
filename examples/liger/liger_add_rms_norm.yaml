extends: add_rms_norm
op: liger.py:add_rms_norm
reference: references.py:add_rms_norm(x, residual, weight, eps, offset)
dtypes: [float32, bfloat16]
dims: {B: 1..8}
inputs:
  offset: [0.0, 1.0]
  casting: [llama, gemma]
