# With every option: class weights, an ignored class, a reduction and label smoothing.
op: >
  F.cross_entropy(logits, target, weight, ignore_index=ignore_index, reduction=reduction,
  label_smoothing=label_smoothing)
reference: formulas.py:cross_entropy
dims: {B: 1..64, N: 1..8192}
inputs:
  logits: {shape: [B, N]}
  target: {shape: [B], dtype: int64, range: 0..N-1, also: [ignore_index]}
  weight: {shape: [N], range: 0..inf, optional: true, grad: false}
  ignore_index: [-100, 0]
  reduction: [mean, sum, none]
  label_smoothing: [0.0, 0.1, 0.5, 1.0]
known:
  - reason: Smoothing and the mean store their sums in float16 first, which can overflow.
    check: reference
    kind: nonfinite
    dtypes: [float16]
    device: cpu
    torch: 2.11..2.14
    when: label_smoothing > 0 or reduction == "mean"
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
