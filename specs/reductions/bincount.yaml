op: torch.bincount
numpy_reference: np.bincount(x, None, minlength)
dtypes: [int64, uint8]
dims: {N: 1..65536}
inputs:
  x: {shape: [N], range: 0..1000}
  weights: null
  minlength: 0..300
