op: flat_swiglu.py:good
reference: flat_swiglu.py:reference
dtypes: [float32]
dims: {T: 1..64, H: 1..256}
inputs:
  gate: {shape: [T, H]}
  up: {shape: [T, H]}
