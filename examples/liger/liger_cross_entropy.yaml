extends: cross_entropy
op: liger.py:cross_entropy
dtypes: [float32, bfloat16]
# A block holds up to 32,768 columns.
dims: {B: 1..8, N: 1..70000}
# It writes its gradient over the logits.
inputs:
  logits: {values: logits, mutated: scratch}
known:
  - reason: If their last stride is not 1, the logits are taken for their own gradient.
    check: gradient
    when: logits.stride(-1) != 1
  - reason: A row whose first block is all -inf has a loss of NaN.
    check: [reference, gradient]
    when: (logits[:, :32768] == -inf).all(-1).any()
