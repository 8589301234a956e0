# A negative amount crops.
op: F.pad(x, (left, right), value=value)
numpy_reference: >
  np.pad(x[:, max(-left, 0):N - max(-right, 0)], [(0, 0), (max(left, 0), max(right, 0))],
  constant_values=value)
dims: {B: 1..64, N: 1..2048}
inputs:
  x: {shape: [B, N]}
  left: -(N // 2)..64
  right: -(N // 2)..64
  value: [0.0, -inf, 1.5, nan]
