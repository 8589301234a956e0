op: F.hardswish
reference: x * ((x + 3).clamp(0, 6) / 6)
inputs:
  x: {shape: [...]}
