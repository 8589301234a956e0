op: recommender.py:bpr
reference: -F.logsigmoid(logits.diagonal()[:, None] - logits).sum()
dtypes: [float32, bfloat16]
dims: {B: 1..32, S: 0..64}
inputs:
  logits: {shape: [B, B + S]}
rejects:
  - {logits: logits.T, when: S > 0}
