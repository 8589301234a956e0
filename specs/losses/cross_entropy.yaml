# One loss for each row. A target of -100 is ignored.
op: F.cross_entropy(logits, target, reduction="none")
reference: formulas.py:cross_entropy(logits, target, reduction="none")
dims: {B: 1..64, N: 1..8192}
inputs:
  logits: {shape: [B, N]}
  target: {shape: [B], dtype: int64, range: 0..N-1, also: [-100]}
invariants:
  - (out[target == -100] == 0).all()
