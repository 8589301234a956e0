op: recommender.py:negatives
dtypes: [float32]
dims: {Items: 1..4096}
inputs:
  popularity: {shape: [Items], values: weights}
  count: 1..4096
checks:
  sample: {weights: popularity, replacement: true}
