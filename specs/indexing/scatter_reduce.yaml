op: torch.scatter_reduce(x, dim, index, src, reduce, include_self=include_self)
numpy_reference: formulas.py:scatter_reduce
dims: {B: 1..64, N: 1..512, M: 0..2048}
inputs:
  x: {shape: [B, N]}
  dim: axis(x)
  index: {shape: "x.along(dim, M)", dtype: int64, range: "0..x.shape[dim] - 1"}
  src: {shape: index.shape}
  reduce: [sum, mean, amax, amin]
  include_self: [true, false]
known:
  - reason: An entry of x that is left out still takes a share of a tied result's gradient.
    check: gradient
    of: src
    kind: slope
    device: cpu
    torch: 2.11..2.14
    when: reduce in ("amax", "amin") and not include_self and torch.isin(x, src).any()
  - reason: A mean's sum is stored in float16 first, and can overflow.
    check: reference
    kind: nonfinite
    dtypes: [float16]
    device: cpu
    torch: 2.11..2.14
    when: reduce == "mean"
