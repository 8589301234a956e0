extends: paged_decode
op: paged_decode.py:good
