op: liger.py:strided_rope
reference: references.py:strided_rope
dtypes: [float32, bfloat16]
dims: {B: 1..3, S: 1..5, Hq: 1..9, Hk: 1..5, Half: 1..64, Rest: [0, 2, 32], D: 2 * Half + Rest}
inputs:
  q: {shape: [S, B, Hq, D]}
  k: {shape: [S, B, Hk, D]}
  cos: {shape: [S, Half], range: -1..1, grad: false}
  sin: {shape: [S, Half], range: -1..1, grad: false}
