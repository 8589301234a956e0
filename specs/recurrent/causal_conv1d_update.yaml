# One step of Mamba's short convolution, which shifts each row's slot of a cache in place. After
# vLLM's causal_conv1d_update. A row with slot -1 is padding, and its output is undefined.
op: kernels.py:causal_conv1d_update
reference: formulas.py:causal_conv1d_update
dtypes: [float32, bfloat16]
dims: {B: 1..16, Slots: B..24, D: 1..130, W: 2..4}
inputs:
  x: {shape: [B, D], unused: "conv_state_indices[:, None] < 0"}
  conv_state: {shape: [Slots, D, W - 1], mutated: output}
  weight: {shape: [D, W]}
  bias: {shape: [D], optional: true}
  activation: [null, silu]
  conv_state_indices: {shape: [B], dtype: int32, values: distinct, range: 0..Slots-1, also: [-1]}
output: [{unused: "conv_state_indices[:, None] < 0"}, {}]
invariance:
  rows: B
  pages: conv_state_indices
checks:
  gradient: false
