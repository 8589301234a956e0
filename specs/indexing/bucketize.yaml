op: torch.bucketize(x, boundaries, out_int32=out_int32, right=right)
dtypes: [float32, float16, bfloat16, int64]
dims: {N: 0..2048}
inputs:
  x: {shape: [...], near: boundaries, also: [inf, -inf]}
  boundaries: {shape: [N], values: sorted}
  out_int32: [false, true]
  right: [false, true]
checks:
  searchsorted: {sequence: boundaries, values: x, right: right, out_int32: out_int32}
