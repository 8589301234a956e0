op: torch.searchsorted(sequence, values, right=right)
dims: {N: 0..8192, M: 0..512}
inputs:
  sequence: {shape: [N], values: sorted, also: [inf, -inf]}
  values: {shape: [M], near: sequence, also: [inf, -inf]}
  right: [false, true]
checks:
  searchsorted: {sequence: sequence, values: values, right: right}
