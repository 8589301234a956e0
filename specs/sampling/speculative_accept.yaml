# Speculative decoding's acceptance, given its random draws. After vLLM's
# rejection_random_sample_kernel, with counts of drafts in place of their running total.
# A draft passes if target / draft >= uniform and neither probability is 0. A row holds the drafts
# before the first that fails, then that one's recovered token or else the bonus token, then -1.
op: speculative.py:accept
reference: speculative.py:reference
dtypes: [float32]
dims: {B: 1..16, S: 1..8, T: 0..B * S, V: 1..512}
inputs:
  draft_token_ids: {shape: [T], dtype: int32, range: 0..V-1}
  num_draft_tokens: {shape: [B], dtype: int32, values: counts, total: T, range: 0..S}
  max_spec_len: S
  # Without these, each draft had probability 1.
  draft_probs: {shape: [T, V], values: probabilities, optional: true}
  target_probs: {shape: [T, V], values: probabilities}
  bonus_token_ids: {shape: [B], dtype: int32, range: 0..V-1}
  recovered_token_ids: {shape: [T], dtype: int32, range: 0..V-1}
  uniform_probs: {shape: [T], range: 0..1 - 2**-24}
invariance:
  packed: num_draft_tokens
checks:
  gradient: false
