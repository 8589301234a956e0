op: ports.py:neighbours_port
reference: ports.py:neighbours
dims: {D: 1..8, H: 2..16, W: 2..16}
inputs:
  x: {shape: [D, H, W]}
