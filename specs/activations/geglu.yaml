# With the tanh form of GELU, as Gemma has it.
op: F.gelu(gate, approximate="tanh") * up
reference: >
  0.5 * gate * (1 + torch.tanh(math.sqrt(2 / math.pi) * (gate + 0.044715 * gate**3))) * up
dims: {B: 1..64, N: 1..8192}
inputs:
  gate: {shape: [B, N]}
  up: {shape: [B, N]}
