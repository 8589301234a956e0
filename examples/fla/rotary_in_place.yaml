extends: rotary.yaml
op: adapter.py:rotary_in_place
