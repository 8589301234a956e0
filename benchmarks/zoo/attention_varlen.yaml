extends: attention_varlen
op: attention_varlen.py:good
