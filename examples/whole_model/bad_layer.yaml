op: model.py:BadNet(D)
loss: model.py:MSE(out, target)
dtypes: [float32]
dims: {B: 1..16, D: 1..8}
inputs:
  x: {shape: [B, D]}
  target: {shape: [B, 2], grad: false}
