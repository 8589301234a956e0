op: torch.searchsorted(sequence, values, out_int32=out_int32, side=side)
dtypes: [float32, float16, bfloat16, int64, int32]
dims: {N: 0..2048, M: 0..128}
inputs:
  sequence: {shape: [..., N], values: sorted, also: [inf, -inf]}
  values: {shape: [..., M], near: sequence, also: [inf, -inf]}
  out_int32: [false, true]
  side: [left, right]
checks:
  searchsorted: {sequence: sequence, values: values, right: side == "right", out_int32: out_int32}
