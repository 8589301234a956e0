op: F.cosine_similarity
reference: formulas.py:cosine_similarity
inputs:
  x1: {shape: [...]}
  x2: {shape: [...], broadcast: true}
  dim: axis(x1)
  eps: [1e-8, 1e-3]
