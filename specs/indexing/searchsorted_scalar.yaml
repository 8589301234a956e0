op: torch.searchsorted(sequence, value, right=right)
dtypes: [float32, float16, int64]
dims: {N: 0..2048}
inputs:
  sequence: {shape: [N], values: sorted, also: [inf, -inf]}
  # Whole numbers tie often, and others are not held exactly by the sequence's dtype.
  value: [0, 1, -1, 0.5, -0.0, 0.1, 2049, 16777217, 1.0e-8, 1.0e+30, inf, -inf]
  right: [false, true]
checks:
  searchsorted: {sequence: sequence, values: value, right: right}
