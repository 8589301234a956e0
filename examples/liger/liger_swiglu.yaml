extends: swiglu
op: liger.py:swiglu
dtypes: [float32, bfloat16]
dims: {B: 1..8}
# The backward writes the gradients over the inputs.
inputs:
  gate: {mutated: scratch}
  up: {mutated: scratch}
