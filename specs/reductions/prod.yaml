op: torch.prod
numpy_reference: np.prod
dims: {B: 1..64, N: 1..512}
inputs:
  x: {shape: [B, N]}
  dim: axis(x)
known:
  - reason: The backward divides the product by each factor, though it has left the range.
    check: gradient
    device: cpu
    torch: 2.11..2.14
    when: x.abs().where(x != 0, 1).log().abs().sum(dim, True) > -math.log(finfo.tiny) - 6
  - reason: The running product is kept in half precision.
    check: [reference, gradient]
    dtypes: [float16, bfloat16]
    device: cpu
    torch: 2.11..2.14
    when: x.shape[dim] > 2
