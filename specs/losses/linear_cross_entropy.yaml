# A language model's head and its mean loss, which kernels fuse. A target of -100 is ignored.
op: F.cross_entropy(F.linear(x, weight, bias), target)
reference: formulas.py:cross_entropy(x @ weight.T + (0 if bias is None else bias), target)
dims: {B: 1..64, H: 1..256, V: 1..4096}
inputs:
  x: {shape: [B, H]}
  weight: {shape: [V, H]}
  target: {shape: [B], dtype: int64, range: 0..V-1, also: [-100]}
  bias: {shape: [V], optional: true}
known:
  - reason: A mean's terms, or their sum, are stored in float16 first, and can overflow.
    check: reference
    kind: nonfinite
    dtypes: [float16]
    device: cpu
    torch: 2.11..2.14
