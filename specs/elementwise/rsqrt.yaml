op: torch.rsqrt
numpy_reference: 1 / np.sqrt(x)
inputs:
  x: {shape: [...], range: 0..inf, also: [inf, -1]}
