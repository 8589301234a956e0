# Along any axis. `softmax` takes the last, and has masks.
op: torch.softmax
numpy_reference: scipy.special.softmax
inputs:
  x: {shape: [...]}
  dim: axis(x)
invariants:
  - close(out.double().sum(dim), 1)
