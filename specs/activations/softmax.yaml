op: torch.softmax(x, -1)
numpy_reference: scipy.special.softmax(x, -1)
dims: {B: 1..64, N: 1..8192}
inputs:
  x: {shape: [B, N], values: logits}
invariants:
  - (out >= 0).all()
  - (out[x == -inf] == 0).all()
  - close(out.double().sum(-1), 1)
