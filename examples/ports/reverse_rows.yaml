op: ports.py:reverse_rows_port
reference: x.flip(-1)
dtypes: [int32]
dims: {B: 0..16, N: 1..64}
inputs:
  x: {shape: [B, N]}
