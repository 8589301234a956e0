op: torch.dot
numpy_reference: np.dot
dims: {N: 0..65536}
inputs:
  a: {shape: [N]}
  b: {shape: [N]}
