op: F.interpolate(x, size, mode=mode)
reference: formulas.py:nearest
dims: {B: 1..2, C: 1..16, H: 1..48, W: 1..48, OutH: 1..64, OutW: 1..64}
inputs:
  x: {shape: [B, C, H, W]}
  size: [[OutH, OutW]]
  mode: [nearest, nearest-exact]
known:
  - reason: >
      Where a point lies between two pixels, the backward picks the other one than the forward.
    check: gradient
    device: cuda
    torch: 2.11
    when: >
      mode == 'nearest-exact' and any((2 * i + 1) * n % (2 * m) == 0 for n, m in ((H, OutH), (W,
      OutW)) for i in range(m))
