op: torch.cumsum(x, -1)
numpy_reference: np.cumsum(x, -1)
dims: {B: 1..32, N: 1..8192}
inputs:
  x: {shape: [B, N]}
known:
  - &half
    reason: The CUDA kernel keeps its running totals in half precision.
    check: reference
    dtypes: [float16, bfloat16]
    device: cuda
    torch: 2.11
    when: N > 2
  - {<<: *half, check: gradient}
