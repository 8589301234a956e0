extends: ../../specs/serving/merge_attn_states.yaml
op: merge_attn_states.py:good
