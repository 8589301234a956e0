op: F.embedding
reference: weight[indices]
dims: {V: 1..2048, D: 1..256, M: 1..2048}
inputs:
  indices: {shape: [M], dtype: int64, range: 0..V-1}
  weight: {shape: [V, D]}
known:
  - &half
    reason: The backward adds up the gradients of a repeated index in half precision.
    check: gradient
    cause: half_accumulation
    dtypes: [float16, bfloat16]
    device: cpu
    torch: 2.11..2.14
  - {<<: *half, device: cuda, torch: 2.11}
