# Multiplies each group of rows by its own matrix. Groups may be empty. After MegaBlocks' gmm.
op: kernels.py:GroupedGemm
reference: formulas.py:grouped_gemm
dtypes: [float32, bfloat16]
dims: {E: 1..8, M: 0..160, K: 1..80, N: 1..80}
inputs:
  a: {shape: [M, K]}
  b: {shape: [E, K, N]}
  batch_sizes: {shape: [E], values: counts, total: M}
invariance:
  packed: batch_sizes
