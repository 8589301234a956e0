# Ties allow several answers, so the gathered values are judged by the op's own indices.
op: ports.py:top_then_gather_port
reference: scores.topk(k)
dims: {B: 1..8, N: 1..256}
inputs:
  scores: {shape: [B, N]}
  features: {shape: [B, N]}
  k: 1..N
checks:
  topk: {of: scores, gather: features}
