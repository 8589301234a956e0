# In half precision, fla asserts that K and V are even.
extends: chunk_simple_gla.yaml
dtypes: [bfloat16]
dims: {K: [2, 6, 16, 18, 32, 46, 64, 70], V: [2, 6, 16, 18, 32, 46, 64, 70]}
