op: torch.cumprod
numpy_reference: np.cumprod
dims: {B: 1..32, N: 1..512}
inputs:
  x: {shape: [B, N]}
  dim: axis(x)
known:
  - reason: The backward divides each product by a factor, though it has left the range.
    check: gradient
    device: cpu
    torch: 2.11
    when: x.abs().where(x != 0, 1).log().abs().sum(dim, True) > -math.log(finfo.tiny) - 12
