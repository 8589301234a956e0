op: F.nll_loss(log_probs, target, weight, ignore_index=ignore_index, reduction=reduction)
reference: formulas.py:nll_loss
dims: {B: 1..4096, N: 1..1024}
inputs:
  log_probs: {shape: [B, N], range: -inf..0}
  target: {shape: [B], dtype: int64, range: 0..N-1, also: [ignore_index]}
  weight: {shape: [N], range: 0..inf, optional: true, grad: false}
  ignore_index: [-100, 0]
  reduction: [mean, sum, none]
known:
  - reason: A mean's terms, or their sum, are stored in float16 first, and can overflow.
    check: reference
    kind: nonfinite
    dtypes: [float16]
    device: cpu
    torch: 2.11..2.14
    when: reduction == "mean"
  - reason: A mean's total weight is stored in float16, and can overflow.
    check: [reference, gradient]
    dtypes: [float16]
    device: cpu
    torch: 2.11..2.14
    when: reduction == "mean" and weight is not None and weight[target[target >= 0]].sum() > 65504
  - reason: An ignored target at every 16th place makes the sum one running total in half precision.
    check: [reference, gradient]
    cause: half_accumulation
    dtypes: [float16, bfloat16]
    device: cpu
    torch: 2.11..2.14
    when: reduction != "none" and (target[::16] == ignore_index).any()
