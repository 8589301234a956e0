# Whatever the temperature, the largest entry is a draw from the logits.
op: F.gumbel_softmax(logits, tau, hard)
dims: {B: 1..256, N: 1..4096}
inputs:
  # Divided by tau, these still fit float16.
  logits: {shape: [B, N], values: logits, range: -1000..1000}
  tau: 0.1..2.0
  hard: [false, true]
checks:
  sample: {logits: logits, of: out.argmax(-1)}
known:
  - reason: In float16 the CPU's exponential noise can be 0, and a masked entry then wins.
    check: sample
    kind: masked
    dtypes: [float16]
    device: cpu
    torch: 2.11..2.14
