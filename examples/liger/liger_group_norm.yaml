extends: group_norm
op: liger.py:group_norm
dtypes: [float32, bfloat16]
# A block holds up to 65,536 elements.
dims: {B: 1..4, G: 1..4, PerGroup: 1..4, H: 1..288, W: 1..256}
inputs:
  weight: {shape: [C], optional: false}
  bias: {shape: [C], optional: false}
known:
  - reason: The variance is taken in one pass, and cancels.
    check: [reference, gradient]
    cause: one_pass_variance
  - reason: The backward adds up these two gradients in bfloat16.
    check: gradient
    of: [weight, bias]
    cause: half_accumulation
    dtypes: [bfloat16]
