extends: layer_norm
op: liger.py:layer_norm
dtypes: [float32, bfloat16]
dims: {B: 1..8}
