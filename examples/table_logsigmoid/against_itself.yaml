# With no reference, the backward is checked against the slope of the forward.
op: table.py:Fixed
dtypes: [float32]
inputs:
  x: {shape: [...], range: -10.0..10.0}
accuracy: {absolute: 2e-4}
