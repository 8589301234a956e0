extends: mxfp4_quantize
op: mx_quant.py:good
