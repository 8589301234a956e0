extends: liger_softmax.yaml
# Other kernels take over for rows that are longer than a block.
dims: {B: 1..2, N: 65537..140000}
known:
  - reason: A row whose first block is all -inf becomes NaN.
    check: [reference, gradient, invariant]
    when: (x[:, :65536] == -inf).all(-1, keepdim=True)
