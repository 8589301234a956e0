# Mamba's scan: h = exp(delta * A) * h + delta * B * u, and out = (C @ h + D * u) * silu(z). After
# selective_scan_fn of mamba_ssm, with return_last_state.
op: kernels.py:selective_scan
reference: formulas.py:selective_scan
dtypes: [float32, bfloat16]
dims: {Batch: 1..2, Dim: 1..16, N: 1..16, T: 1..36}
inputs:
  # The ranges keep the products of several inputs within float32.
  u: {shape: [Batch, Dim, T], range: -1e4..1e4}
  # A step is never negative, so the state never grows by itself.
  delta: {shape: [Batch, Dim, T], range: -1000 * delta_softplus..1000}
  A: {shape: [Dim, N], dtype: float32, range: -1000..0}
  B: {shape: [Batch, N, T], range: -1e4..1e4}
  C: {shape: [Batch, N, T], range: -1e4..1e4}
  D: {shape: [Dim], dtype: float32, range: -1e4..1e4, optional: true}
  z: {shape: [Batch, Dim, T], range: -1e4..1e4, optional: true}
  delta_bias: {shape: [Dim], dtype: float32, range: -1000 * delta_softplus..1000, optional: true}
  delta_softplus: [false, true]
output: [{}, {dtype: float32}]
invariance:
  rows: Batch
checks:
  gradient: false
