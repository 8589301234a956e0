# With an index twice in a row, either value could win.
op: torch.scatter
numpy_reference: formulas.py:scatter
dims: {B: 1..64, N: 1..4096, M: 0..N}
inputs:
  x: {shape: [B, N]}
  dim: [-1]
  index: {shape: [B, M], values: distinct, range: 0..N-1}
  src: {shape: [B, M]}
