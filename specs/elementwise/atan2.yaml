op: torch.atan2
numpy_reference: np.arctan2
inputs:
  y: {shape: [...], also: [inf, -inf]}
  x: {shape: [...], also: [inf, -inf]}
known:
  - &squares
    reason: The backward squares its inputs in float16, and leaves its range (pytorch#193040).
    check: gradient
    dtypes: [float16]
    device: cpu
    torch: 2.11..2.14
    when: (torch.hypot(x, y) > 255) | (torch.hypot(x, y) < 0.008)
  - {<<: *squares, device: cuda, torch: 2.11}
