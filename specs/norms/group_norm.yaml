op: torch.group_norm
reference: formulas.py:group_norm
dims: {B: 1..8, G: 1..32, PerGroup: 1..16, C: G * PerGroup, H: 1..64, W: 1..64}
inputs:
  x: {shape: [B, C, H, W]}
  num_groups: G
  weight: {shape: [C], optional: true}
  bias: {shape: [C], optional: true}
  eps: [1e-5, 1e-6, 1e-3]
known:
  - reason: With a bias and no weight, the backward raises.
    check: exception
    of: RuntimeError
    device: cpu
    torch: 2.11..2.13
    when: weight is None and bias is not None
  - reason: For channels-last inputs the variance is taken in one pass, and cancels.
    check: [reference, gradient]
    device: cpu
    torch: 2.11..2.14
    when: >
      x.stride(1) == 1
      and ((rows := x.reshape(B * G, -1)).mean(1) ** 2 > 16 * (rows.var(1, correction=0) + eps)).any()
  - reason: The CPU backward multiplies x and its mean apart, and overflows in a huge constant group.
    check: gradient
    of: x
    kind: nonfinite
    dtypes: [float32, bfloat16]
    device: cpu
    torch: 2.11..2.14
    when: (((rows := x.reshape(B * G, -1)) == rows[:, :1]) & (rows.abs() > 1e8)).all(1).any()
