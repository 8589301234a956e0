op: gather_pages.py:good
reference: gather_pages.py:reference
dtypes: [float32]
dims: {N: 16..128, P: 512..4096, D: 1..8}
inputs:
  cache: {shape: [P, D]}
  pages: {shape: [N], dtype: int64, range: 0..P-1}
