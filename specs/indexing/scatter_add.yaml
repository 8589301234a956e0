op: torch.scatter_add
numpy_reference: formulas.py:scatter_reduce
dims: {M: 0..2048}
inputs:
  x: {shape: [...]}
  dim: axis(x)
  index: {shape: "x.along(dim, M)", dtype: int64, range: "0..x.shape[dim] - 1"}
  src: {shape: index.shape}
known:
  - reason: CUDA adds up the sources of a repeated index in half precision.
    check: reference
    cause: half_accumulation
    dtypes: [float16, bfloat16]
    device: cuda
    torch: 2.11
