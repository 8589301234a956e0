op: torch.logaddexp
reference: torch.stack([x, y]).logsumexp(0)
dtypes: [float32, float64]
inputs:
  x: {shape: [...], also: [-inf]}
  y: {shape: [...], also: [-inf]}
checks:
  gradient: {order: 2}
known:
  - &squares
    reason: Second derivatives square exp(x - y), and so end as NaN (pytorch#196787).
    check: gradient
    of: [x.grad.grad, y.grad.grad]
    device: cpu
    torch: 2.11..2.14
    when: ~((x - y).abs() < math.log(finfo.max) / 2 - 12)
  - {<<: *squares, device: cuda, torch: 2.11}
