op: F.conv1d
numpy_reference: formulas.py:convolution
dims: {B: 1..4, G: 1..4, In: 1..32, Out: 1..16, K: 1..9, L: K..1024}
inputs:
  x: {shape: [B, G * In, L]}
  weight: {shape: [G * Out, In, K]}
  bias: {shape: [G * Out], optional: true}
  stride: 1..3
  padding: 0..K
  dilation: 1..min((L + 2 * padding - 1) // max(K - 1, 1), 3) or 1
  groups: G
known:
  - reason: Without oneDNN for the dtype, the backward adds up its terms in half precision.
    check: gradient
    cause: half_accumulation
    dtypes: [float16, bfloat16]
    device: cpu
    torch: 2.11..2.14
  - reason: With a stride past the width, oneDNN's backward reads outside its input.
    check: [memory, gradient]
    of: [weight.grad, weight]
    kind: [poison, nonfinite, values]
    dtypes: [bfloat16]
    device: cpu
    torch: 2.11..2.14
    when: stride > L
  - reason: With channels last, oneDNN crashes when every window lies in the padding.
    check: crash
    of: forward
    device: cpu
    torch: 2.11..2.14
    when: K == L == padding == 1 and stride == 2 and dilation > 1
  - reason: With a kernel of 1, a stride and channels last, oneDNN's backward corrupts the heap.
    check: crash
    dtypes: [bfloat16]
    device: cpu
    torch: 2.11..2.14
    when: K == 1 and stride > 1 and (x.stride(1) < x.stride(2) or weight.stride(1) < weight.stride(2))
  - reason: cuDNN adds up the parts of a weight's gradient in half precision.
    check: gradient
    of: weight
    cause: half_accumulation
    dtypes: [float16, bfloat16]
    device: cuda
    torch: 2.11
  - reason: One of cuDNN's kernels gives 0 for a result below float16's range.
    check: reference
    dtypes: [float16]
    device: cuda
    torch: 2.11
    when: F.conv1d(x, weight, None, stride, padding, dilation, groups) < -65504
