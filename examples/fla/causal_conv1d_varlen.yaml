extends: causal_conv1d.yaml
dims: {B: 1, N: 1..4}
inputs:
  state: {shape: [N, D, W], optional: true}
  cu_seqlens: {shape: [N + 1], values: offsets, total: T}
known:
  - reason: The first slot of an empty sequence's state gets no gradient.
    check: gradient
    of: state
    when: (cu_seqlens.diff() == 0)[:, None, None] & (torch.arange(W) == 0)
