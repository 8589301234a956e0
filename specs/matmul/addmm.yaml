op: torch.addmm(c, a, b, beta=beta, alpha=alpha)
numpy_reference: beta * c + alpha * (a @ b)
dims: {M: 1..256, K: 0..2048, N: 1..256}
inputs:
  c: {shape: [M, N], broadcast: true}
  a: {shape: [M, K]}
  b: {shape: [K, N]}
  beta: [1.0, 0.0, -0.5]
  alpha: [1.0, 0.0, 2.5]
