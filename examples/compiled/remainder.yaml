op: torch.remainder
numpy_reference: np.remainder
inputs:
  x: {shape: [...], range: -1000..1000}
  y: {shape: [...], range: 0.01..1000, also: [inf]}
