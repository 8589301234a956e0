op: adapter.py:token_shift(x, cu_seqlens, cache, output_cache=True)
reference: plain.py:token_shift
dtypes: [float32, bfloat16]
dims: {N: 1..4, T: 1..200, D: 1..300}
inputs:
  x: {shape: [1, T, D]}
  cu_seqlens: {shape: [N + 1], values: offsets, total: T}
  cache: {shape: [N, D], optional: true}
known:
  - reason: The cache of an empty sequence is never written, and nor is its gradient.
    check: memory
    of: ["out[1]", cache.grad]
    when: (cu_seqlens.diff() == 0)[:, None]
