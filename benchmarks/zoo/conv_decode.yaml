extends: causal_conv1d_update
op: conv_decode.py:good
