op: F.linear
reference: x @ weight.T + (0 if bias is None else bias)
dims: {B: 1..4, S: 1..128, K: 1..2048, N: 1..256}
inputs:
  x: {shape: [B, S, K]}
  weight: {shape: [N, K]}
  bias: {shape: [N], optional: true}
