# Rotary embedding that pairs each entry with the one half a head away, as Llama does.
op: formulas.py:rope
reference: formulas.py:rope_by_halves
dims: {B: 1..4, H: 1..8, S: 1..512, Half: 1..64, D: 2 * Half}
inputs:
  x: {shape: [B, H, S, D]}
  cos: {shape: [S, D], range: -1..1, grad: false, values: "cos[:, :Half].repeat(1, 2)"}
  sin: {shape: [S, D], range: -1..1, grad: false, values: "sin[:, :Half].repeat(1, 2)"}
