op: torch.lerp
reference: start + weight * (end - start)
inputs:
  start: {shape: [...]}
  end: {shape: [...]}
  weight: {shape: [...], range: -1..2}
