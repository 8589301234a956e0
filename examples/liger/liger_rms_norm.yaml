extends: rms_norm
op: liger.py:rms_norm
dims: {B: 1..8}
# By default it writes its gradient over the upstream one.
checks: {memory: {upstream: scratch}}
