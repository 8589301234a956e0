# Returns (values, indices), with ties in any order and NaN as the largest value.
op: torch.sort(x, descending=descending)
dims: {B: 1..32, N: 1..8192}
inputs:
  x: {shape: [B, N], also: [inf, -inf, nan]}
  descending: [false, true]
checks:
  topk: {of: x, largest: descending}
