extends: ../../specs/serving/mla_decode.yaml
op: mla_decode.py:good
