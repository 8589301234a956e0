extends: pad_constant
dtypes: [int64]
inputs:
  value: -2**63..2**63 - 1
