# Without replacement, in the order of drawing.
op: torch.multinomial(probs, num_samples)
dims: {B: 1..256, N: 2..4096}
inputs:
  probs: {shape: [B, N], values: weights, unmasked: num_samples}
  num_samples: 2..min(N, 64)
output: {shape: [B, num_samples]}
checks:
  sample: {weights: probs, replacement: false}
known:
  - &underflow
    reason: A weight that underflows when it is divided by its noise ties with those of 0.
    check: sample
    kind: masked
    device: cpu
    torch: 2.11..2.14
    when: probs.topk(num_samples).values < 1.2e-38
  - &half {<<: *underflow, dtypes: [float16], when: probs.topk(num_samples).values < 6.2e-5}
  - {<<: *underflow, device: cuda, torch: 2.11}
  - {<<: *half, device: cuda, torch: 2.11}
  - reason: In float16 the CPU kernel now and then draws an entry of weight 0 (pytorch#192812).
    check: sample
    kind: masked
    dtypes: [float16]
    device: cpu
    torch: 2.11..2.14
  - reason: Huge weights overflow when they are divided by their noise, and the first one wins.
    check: sample
    kind: frequency
    device: cpu
    torch: 2.11..2.14
    when: probs.sum(-1) > finfo.max / 32
