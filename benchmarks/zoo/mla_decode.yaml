extends: mla_decode
op: mla_decode.py:good
