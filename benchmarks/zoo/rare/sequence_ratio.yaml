op: sequence_ratio.py:good
reference: sequence_ratio.py:reference
dtypes: [float32]
dims: {B: 1..4, T: 1..256}
inputs:
  new: {shape: [B, T], range: -30.0..0.0}
  old: {shape: [B, T], range: -30.0..0.0}
