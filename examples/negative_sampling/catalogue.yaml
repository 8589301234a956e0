extends: negatives.yaml
dims: {Items: 10**7}
inputs:
  popularity: {shape: [Items], values: popularity, layout: contiguous}
  count: 10**6
