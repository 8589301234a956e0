extends: fp8_quantize_per_group
op: group_quant.py:good
