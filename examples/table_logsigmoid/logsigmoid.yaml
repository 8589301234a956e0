op: table.py:Fixed
reference: F.logsigmoid
dtypes: [float32, float16]
inputs:
  x: {shape: [...], also: [inf, -inf, nan]}
accuracy: {absolute: 2e-4}
