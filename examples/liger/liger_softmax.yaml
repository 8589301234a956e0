extends: softmax
op: liger.py:softmax
dims: {B: 1..8}
