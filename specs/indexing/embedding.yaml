op: F.embedding
reference: weight[indices]
dims: {V: 1..2048, D: 1..256, M: 1..2048}
inputs:
  indices: {shape: [M], dtype: int64, range: 0..V-1}
  weight: {shape: [V, D]}
