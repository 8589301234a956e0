extends: cross_entropy
op: liger.py:cross_entropy
dims: {B: 1..8}
