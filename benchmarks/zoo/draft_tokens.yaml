extends: speculative_accept
op: draft_tokens.py:good
