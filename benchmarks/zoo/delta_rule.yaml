extends: gated_delta_rule
op: delta_rule.py:good
