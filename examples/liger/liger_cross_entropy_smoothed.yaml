extends: cross_entropy_smoothed
op: liger.py:cross_entropy
dtypes: [float32, bfloat16]
dims: {B: 1..8, N: 1..70000}
inputs:
  logits: {mutated: scratch}
known:
  - reason: If their last stride is not 1, the logits are taken for their own gradient.
    check: gradient
    when: logits.stride(-1) != 1
  - reason: A mean over no weight is 0 or infinite, where the reference's is NaN.
    check: reference
    when: >
      reduction == "mean"
      and ((kept := target[target != ignore_index]).numel() == 0
      or weight is not None and weight[kept].sum() == 0)
