# Halves go to the even neighbour.
op: torch.round
numpy_reference: np.rint
inputs:
  x: {shape: [...], also: [inf, -inf, nan]}
