extends: moe_unpermute
op: moe_combine.py:good
