op: torch.logsumexp(x, -1)
numpy_reference: scipy.special.logsumexp(x, -1)
dims: {B: 1..64, N: 1..8192}
inputs:
  x: {shape: [B, N], values: logits}
