op: ports.py:complex_conv_port
reference: F.conv2d
dtypes: [complex64]
dims: {In: 1..256, Out: 1..4, K: 1..3, Size: K..6}
inputs:
  x: {shape: [1, In, Size, Size]}
  kernel: {shape: [Out, In, K, K]}
