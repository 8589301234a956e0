# Of two middle values, the lower one.
op: torch.median(x, -1).values
numpy_reference: np.sort(x, -1)[:, (N - 1) // 2]
dims: {B: 1..32, N: 1..4096}
inputs:
  x: {shape: [B, N]}
