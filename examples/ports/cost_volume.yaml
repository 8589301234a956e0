op: ports.py:cost_volume_port
reference: ports.py:cost_volume
dims: {C: 1..4, H: 1..8, W: 1..32}
inputs:
  a: {shape: [C, H, W]}
  b: {shape: [C, H, W]}
  disparities: 1..W
