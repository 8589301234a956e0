extends: ../../specs/serving/paged_decode_fp8.yaml
op: paged_decode_fp8.py:good
