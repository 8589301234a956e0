op: torch.log_softmax(x, -1)
numpy_reference: scipy.special.log_softmax(x, -1)
dims: {B: 1..64, N: 1..8192}
inputs:
  x: {shape: [B, N], values: logits}
invariants:
  - (out[x == -inf] == -inf).all()
