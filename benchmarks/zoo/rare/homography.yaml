op: homography.py:good
reference: homography.py:reference
dtypes: [float32]
dims: {N: 1..128}
inputs:
  points: {shape: [N, 2], range: -100.0..100.0}
  h: {shape: [8], range: -10.0..10.0}
