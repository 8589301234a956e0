# Values in float32, against a sequence of another dtype.
extends: searchsorted
dtypes: [float64, float16, int64, uint8]
inputs:
  values: {dtype: float32}
