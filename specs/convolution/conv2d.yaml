op: F.conv2d
numpy_reference: formulas.py:convolution
dims: {B: 1..2, G: 1..3, In: 1..32, Out: 1..16, K: [1, 2, 3, 5], H: K..48, W: K..48}
inputs:
  x: {shape: [B, G * In, H, W]}
  weight: {shape: [G * Out, In, K, K]}
  bias: {shape: [G * Out], optional: true}
  stride: 1..3
  padding: 0..K // 2
  dilation: 1..min((min(H, W) + 2 * padding - 1) // max(K - 1, 1), 2) or 1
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
    when: stride > W
  - reason: With groups, dilation and channels last, oneDNN's backward is wrong on wide images.
    check: [gradient, memory]
    of: [weight, weight.grad]
    kind: [values, nonfinite, poison]
    dtypes: [bfloat16]
    device: cpu
    torch: 2.11..2.14
    when: >-
      groups > 1 and dilation > 1 and stride == 1 and upstream[0].shape[-1] > 28
      and (x.stride(1) < x.stride(2) or weight.stride(1) < weight.stride(2))
  - reason: With a kernel of 1, a stride and channels last, oneDNN's backward corrupts the heap.
    check: crash
    dtypes: [bfloat16]
    device: cpu
    torch: 2.11..2.14
    when: K == 1 and stride > 1 and (x.stride(1) < x.stride(2) or weight.stride(1) < weight.stride(2))
