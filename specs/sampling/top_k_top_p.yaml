# A language model's next token. A top_k of 0 keeps every token.
op: nucleus.py:sample
dims: {B: 1..64, V: 1..50257}
inputs:
  logits: {shape: [B, V], values: logits}
  top_k: 0..V
  top_p: 0.01..1.0
checks:
  sample: {logits: logits, top_k: top_k, top_p: top_p}
