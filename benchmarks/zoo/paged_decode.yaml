extends: ../../specs/serving/paged_decode.yaml
op: paged_decode.py:good
