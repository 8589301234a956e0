op: torch.gather
numpy_reference: np.take_along_axis(x, index, dim)
dims: {M: 0..2048}
inputs:
  x: {shape: [...]}
  dim: axis(x)
  index: {shape: "x.along(dim, M)", dtype: int64, range: "0..x.shape[dim] - 1"}
known:
  - reason: CUDA's backward adds up the gradients of a repeated index in half precision.
    check: gradient
    cause: half_accumulation
    dtypes: [float16, bfloat16]
    device: cuda
    torch: 2.11
