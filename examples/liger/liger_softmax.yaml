extends: softmax
op: liger.py:softmax
dtypes: [float32, bfloat16]
# One block holds the row.
dims: {B: 1..4, N: 1..65536}
