extends: softmax
op: kernels.py:softmax
# The interpreter takes milliseconds for each row.
dims: {B: 1..4, N: 1..1024}
