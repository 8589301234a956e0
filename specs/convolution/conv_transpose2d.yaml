op: F.conv_transpose2d
numpy_reference: formulas.py:transposed
dims: {B: 1..2, In: 1..32, Out: 1..16, K: 1..4, H: 1..24, W: 1..24}
inputs:
  x: {shape: [B, In, H, W]}
  weight: {shape: [In, Out, K, K]}
  bias: {shape: [Out], optional: true}
  stride: 1..3
  padding: 0..(K - 1) // 2
  output_padding: 0..stride - 1
known:
  - reason: Without oneDNN for the dtype, overlaps and batches are added up in half precision.
    check: [reference, gradient]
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
    when: W == 1 and stride > 1
