op: state_decay.py:good
reference: state * decay[..., None]
layout: contiguous
dims: {B: 1..4096, H: 1..32, D: [4, 8]}
inputs:
  state: {shape: [B, H, D]}
  decay: {shape: [B, H], range: 0.0..1.0}
