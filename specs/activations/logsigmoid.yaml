op: F.logsigmoid
numpy_reference: scipy.special.log_expit
inputs:
  x: {shape: [...]}
invariants:
  - (out <= 0).all()
