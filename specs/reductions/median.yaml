# Of two middle values, the lower one.
op: torch.median(x, -1).values
numpy_reference: np.sort(x, -1)[:, (N - 1) // 2]
dims: {B: 1..32, N: 1..4096}
inputs:
  x: {shape: [B, N]}
known:
  - &garbage
    reason: Along a broadcast dim, the CPU kernel reads past its input.
    check: reference
    device: cpu
    torch: 2.11..2.14
    when: x.stride(-1) == 0 and N > 1
  - {<<: *garbage, check: memory, kind: poison}
  - {<<: *garbage, check: gradient}
