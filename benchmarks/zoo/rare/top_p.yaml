op: top_p.py:good
reference: top_p.py:reference
dtypes: [float32]
dims: {B: 1..8, V: 2..512}
inputs:
  probs: {shape: [B, V], values: probabilities}
  top_p: {shape: [B], range: 0.1..0.99}
