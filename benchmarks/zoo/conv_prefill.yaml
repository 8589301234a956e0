extends: causal_conv1d_state
op: conv_prefill.py:good
