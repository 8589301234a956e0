"""flat_swiglu(gate [T, H], up [T, H]), which walks memory in order if both are dense and alike."""

import torch
import torch.nn.functional as F

VECTOR = 8


def reference(gate, up):
    return F.silu(gate) * up


def _memory(t):
    return t.as_strided((t.numel(),), (1,))


@torch.no_grad()
def _kernel(gate, up, flatten_tail):
    is_dense = gate.is_contiguous() or gate.T.is_contiguous()
    if not is_dense or gate.stride() != up.stride():
        gate, up = gate.contiguous(), up.contiguous()
    out, whole = torch.empty_like(gate), gate.numel() // VECTOR * VECTOR
    _memory(out)[:whole] = F.silu(_memory(gate)[:whole]) * _memory(up)[:whole]
    _memory(out)[whole:] = F.silu(flatten_tail(gate)[whole:]) * flatten_tail(up)[whole:]
    return out


def good(gate, up):
    return _kernel(gate, up, _memory)


def bad_tail_in_row_order(gate, up):
    """The scalar loop after the last whole vector loads by row and column, and stores flat."""
    return _kernel(gate, up, torch.flatten)


def witness():
    values = torch.arange(1.0, 16.0).view(3, 5)
    return {"gate": values.T, "up": values.T}
