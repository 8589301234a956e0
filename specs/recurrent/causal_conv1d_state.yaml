# Mamba's short convolution, continued from the last W - 1 inputs. It gives the output and the new
# last inputs. After causal_conv1d_fn of the causal-conv1d package, with return_final_states.
op: kernels.py:causal_conv1d
reference: formulas.py:causal_conv1d
dtypes: [float32, bfloat16]
dims: {B: 1..3, D: 1..16, T: 1..130, W: 2..4}
inputs:
  x: {shape: [B, D, T]}
  weight: {shape: [D, W]}
  bias: {shape: [D], optional: true}
  initial_states: {shape: [B, D, W - 1], optional: true}
  activation: [null, silu]
invariance:
  rows: B
  pieces: {dim: T, state: initial_states}
