# SciPy overflows on subnormals, where the result is -log|x|.
op: torch.lgamma
numpy_reference: np.where(abs(x) < 1e-300, -np.log(abs(x)), scipy.special.gammaln(x))
dtypes: [float32, float64]
inputs:
  x: {shape: [...]}
