# `like` gives the length, the dtype and the device.
op: torch.randperm(len(like), dtype=like.dtype, device=like.device)
dtypes: [int64, int32]
dims: {N: 1..65536}
inputs:
  like: {shape: [N]}
output: {shape: [N]}
checks:
  sample: {weights: torch.ones(N), replacement: false}
