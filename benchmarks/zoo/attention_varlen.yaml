extends: ../../specs/serving/attention_varlen.yaml
op: attention_varlen.py:good
