extends: merge_attn_states
op: merge_attn_states.py:good
