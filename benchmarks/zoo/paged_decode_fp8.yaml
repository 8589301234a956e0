extends: paged_decode_fp8
op: paged_decode_fp8.py:good
