# NaN goes last, where `sort` leaves it.
extends: searchsorted
inputs:
  sequence: {also: [nan, inf]}
  values: {also: [nan, inf]}
known:
  - &nan
    reason: With NaN in the sequence, the search runs on to its end (pytorch#159632).
    check: searchsorted
    kind: values
    device: cpu
    torch: 2.11..2.14
    when: sequence.isnan().any()
  - {<<: *nan, device: cuda, torch: 2.11}
