# Whatever the temperature, the largest entry is a draw from the logits.
op: F.gumbel_softmax(logits, tau, hard)
dims: {B: 1..256, N: 1..4096}
inputs:
  # Divided by tau, these still fit float16.
  logits: {shape: [B, N], values: logits, range: -1000..1000}
  tau: 0.1..2.0
  hard: [false, true]
invariants:
  - close(out.sum(-1, dtype=torch.float64), 1) and (not hard or out.amax(-1).min() > 0.98)
  # Taking away the temperature and the logits leaves Gumbel noise, which spans less than 64.
  - >
    hard or ((noise := tau * out.double().log() - logits) - noise.gather(-1, out.argmax(-1, True)))
    .where(out > 0, 0).abs().max() < 64
checks:
  sample: {logits: logits, of: out.argmax(-1)}
known:
  - reason: In float16 the CPU's exponential noise can be 0, and a masked entry then wins.
    check: [sample, invariant]
    kind: [masked, "false"]
    dtypes: [float16]
    device: cpu
    torch: 2.11..2.14
