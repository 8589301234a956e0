extends: pad_constant
dtypes: [int64]
inputs:
  value: -2**63..2**63 - 1
known:
  - reason: The value passes through a double (pytorch#170798).
    check: [reference, exception]
    of: [out, RuntimeError]
    device: cpu
    torch: 2.11..2.14
    when: abs(value) > 2**53
