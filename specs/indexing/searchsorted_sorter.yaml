op: torch.searchsorted(sequence, values, right=right, sorter=sorter)
dtypes: [float32, int64]
dims: {N: 0..2048, M: 0..128}
inputs:
  sequence: {shape: [..., N], also: [inf, -inf]}
  values: {shape: [..., M], near: sequence, also: [inf, -inf]}
  right: [false, true]
  sorter: {shape: [..., N], sorts: sequence}
checks:
  searchsorted: {sequence: sequence, values: values, right: right, sorter: sorter}
