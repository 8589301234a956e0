# Many draws for each row. torch searches a running total here, and races the entries otherwise.
op: torch.multinomial(probs, num_samples, replacement=True)
dims: {B: 1..256, N: 1..65536}
inputs:
  probs: {shape: [B, N], values: weights}
  num_samples: 2..256
output: {shape: [B, num_samples]}
checks:
  sample: {weights: probs, replacement: true}
known:
  - reason: The CUDA kernel keeps its running total in half precision, which starves entries.
    check: sample
    kind: frequency
    dtypes: [float16, bfloat16]
    device: cuda
    torch: 2.11
