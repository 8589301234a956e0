# As a mixture of experts reorders its tokens.
op: x[order]
reference: x.index_select(0, order)
dims: {M: 1..4096, D: 1..512}
inputs:
  x: {shape: [M, D]}
  order: {shape: [M], values: permutation}
