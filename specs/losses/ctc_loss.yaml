# One loss for each sequence. Every input is long enough for its target.
op: F.ctc_loss(log_probs, targets, input_lengths, target_lengths, reduction="none")
numpy_reference: formulas.py:ctc_loss
# Each frame takes the log of a sum near 1, so a loss near 0 has an absolute error.
accuracy: {absolute: 4e-6}
dtypes: [float32, float64]
dims: {B: 1..4, C: 2..32, S: 1..8, T: 2 * S - 1..40}
inputs:
  log_probs: {shape: [T, B, C], values: log_probs.log_softmax(-1)}
  targets: {shape: [B, S], dtype: int64, range: 1..C-1}
  input_lengths: {shape: [B], dtype: int64, range: 2 * S - 1..T}
  target_lengths: {shape: [B], dtype: int64, range: 0..S}
known:
  - reason: The backward is that of the logits behind log_probs (pytorch#52241).
    check: gradient
    kind: slope
    device: cpu
    torch: 2.11..2.14
