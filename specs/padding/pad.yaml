# Negative amounts, which crop, are in `pad_constant`.
op: F.pad
numpy_reference: >
  np.pad(x, [(0, 0), (0, 0), pad[2:], pad[:2]],
  dict(reflect="reflect", replicate="edge", circular="wrap")[mode])
dims: {B: 1..4, C: 1..16, H: 1..64, W: 1..64, Left: 0..W-1, Right: 0..W-1, Top: 0..H-1, Bottom: 0..H-1}
inputs:
  x: {shape: [B, C, H, W]}
  pad: [[Left, Right, Top, Bottom]]
  mode: [reflect, replicate, circular]
known:
  - reason: The backward adds up the copies of an entry in half precision.
    check: gradient
    cause: half_accumulation
    kind: values
    dtypes: [float16, bfloat16]
    device: cpu
    torch: 2.11..2.14
