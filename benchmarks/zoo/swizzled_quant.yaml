extends: nvfp4_quantize
op: swizzled_quant.py:good
