# Rotary embedding that pairs neighbouring entries, as GPT-J does.
op: formulas.py:rope_complex
reference: formulas.py:rope_by_pairs
dims: {B: 1..4, H: 1..8, S: 1..512, Half: 1..64}
inputs:
  x: {shape: [B, H, S, 2 * Half]}
  cos: {shape: [S, Half], range: -1..1, grad: false}
  sin: {shape: [S, Half], range: -1..1, grad: false}
known:
  - &odd
    reason: The backward of view_as_real raises at an odd storage offset (pytorch#57534).
    check: exception
    of: RuntimeError
    device: cpu
    torch: 2.11..2.14
    when: any(n % 2 for u in upstream for n in (u.storage_offset(), *u.stride()[:-1]))
  - {<<: *odd, device: cuda, torch: 2.11}
