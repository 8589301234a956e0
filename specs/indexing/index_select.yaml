op: torch.index_select
numpy_reference: np.take(x, index, dim)
dims: {M: 0..512}
inputs:
  x: {shape: [...]}
  dim: axis(x)
  index: {shape: [M], dtype: int64, range: "0..x.shape[dim] - 1"}
known:
  - &half
    reason: The backward adds up the gradients of a repeated index in half precision.
    check: gradient
    cause: half_accumulation
    dtypes: [float16, bfloat16]
    device: cpu
    torch: 2.11..2.14
  - {<<: *half, device: cuda, torch: 2.11}
