op: F.embedding_bag(indices, weight, offsets, mode=mode)
reference: formulas.py:embedding_bag
dims: {V: 1..1024, D: 1..128, M: 1..1024, Bags: 1..64}
inputs:
  indices: {shape: [M], dtype: int64, range: 0..V-1}
  weight: {shape: [V, D]}
  # Where each bag starts: ascending, from 0.
  offsets: {shape: [Bags], dtype: int64, range: 0..M, values: (offsets - offsets.min()).sort().values}
  mode: [mean, sum]
known:
  - reason: The backward adds up the gradients of a repeated index in half precision.
    check: gradient
    cause: half_accumulation
    dtypes: [float16, bfloat16]
    device: cpu
    torch: 2.11..2.14
  - reason: A mean's sum is stored in float16 first, and can overflow.
    check: reference
    kind: nonfinite
    dtypes: [float16]
    device: cpu
    torch: 2.11..2.14
    when: mode == "mean"
