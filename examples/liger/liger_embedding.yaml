extends: embedding
op: liger.py:embedding
dtypes: [float32, bfloat16]
# A block holds up to 128 indices and 128 columns.
dims: {V: 1..512, D: 1..160, M: 1..160}
known:
  - reason: The backward adds up the gradients of a repeated index in bfloat16.
    check: gradient
    cause: half_accumulation
    dtypes: [bfloat16]
