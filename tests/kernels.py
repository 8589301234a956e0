"""Small ops for the tests, most of them with one fault."""

import ctypes
import os
import subprocess
import sys
import time
from pathlib import Path

import torch

_state = {}


def row_max(x):
    return x.amax(-1)


def reads_40_columns(x):
    return x[:, :40].amax(-1)


def two_faults(x):
    if x.shape[0] > 4:
        raise ValueError("too many rows")
    return reads_40_columns(x)


def segfaults(x):
    if x.shape[1] > 17:
        ctypes.string_at(0)
    return x.amax(-1)


def aborts(x):
    if x.shape[0] > 3:
        print("giving up on", x.shape[0], "rows")
        os.abort()
    return x.amax(-1)


def exits(x):
    if x.shape[0] > 3:
        os._exit(0)
    return x.amax(-1)


def hangs(x):
    while x.shape[0] > 5:
        time.sleep(1)
    return x.amax(-1)


_leaked = []


def leaks_memory(x):
    _leaked.append(b"1" * 2**23)
    return x.amax(-1)


def hoards_memory(x):
    hoard = []
    while x.shape[0] > 5:
        hoard.append(torch.ones(2**22))
    return x.amax(-1)


def crashes_in_backward(x):
    out = x.amax(-1)
    if x.shape[1] > 9 and out.requires_grad:
        out.register_hook(lambda gradient: os.abort())
    return out


def starts_a_child_and_hangs(x):
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    Path("started.tmp").write_text(f"{child.pid}")
    Path("started.tmp").rename("started")
    time.sleep(600)


def reports_threads(x):
    assert torch.get_num_threads() == 1
    return x.amax(-1)


def fails_every_other_process(x):
    """Keeps its count in a file, since each attempt has a fresh process."""
    if "is_wrong" not in _state:
        with Path("count").open("a") as count:
            _state["is_wrong"] = count.tell() % 2 == 0
            count.write("x")
    return x.amax(-1) + 1000 * _state["is_wrong"]


def wrong_in_three_ways(x):
    _state["calls"] = _state.get("calls", 0) + 1
    return x + 1 + _state["calls"] % 3


def remembers_strides(x):
    strides = _state.setdefault(x.shape, x.stride())
    if strides != x.stride() and x.shape[0] > 1 and x.shape[1] > 1:
        return x.amax(-1) * 0 + 7
    return x.amax(-1)


def remembers_its_flag(x, negate):
    return -x if _state.setdefault(("flag", x.shape), negate) else x.clone()


def ignores_strides(x):
    return x.as_strided(x.shape, (x.shape[1], 1)).amax(-1) if 0 not in x.stride() else x.amax(-1)


def changes_its_input(x):
    out = x.amax(-1)
    x.data[0, 0] = 123
    return out


def writes_past_the_end(x):
    ctypes.memset(x.untyped_storage().data_ptr() + x.untyped_storage().nbytes(), 0, 2)
    return x.amax(-1)


def stores_past_its_output(x):
    out = torch.zeros(len(x), dtype=x.dtype)
    out += x.detach().amax(-1)
    ctypes.memset(out.data_ptr() + out.nbytes, 0, out.itemsize)
    return out.view(-1)


def resizes_its_output(x):
    out = torch.empty(1, dtype=x.dtype)
    return out.resize_(len(x)).copy_(x.detach().amax(-1))


def _padded_max(x: torch.Tensor) -> torch.Tensor:
    return torch.zeros_like(x).add(x).amax(-1)


def scripts_on_first_use(x):
    if "scripted" not in _state:
        _state["scripted"] = torch.jit.script(_padded_max)
    return _state["scripted"](x)


def leaves_a_row_unwritten(x):
    out = torch.empty(len(x), dtype=x.dtype)
    out[:2] = x[:2].amax(-1)
    return out


def reuses_its_output(x):
    out = _state.setdefault(("out", len(x), x.dtype), torch.zeros(len(x), dtype=x.dtype))
    return out.copy_(x.detach().amax(-1))


def doubles_into(x, y):
    y.copy_(2 * x)


class IgnoresUpstream(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 3 * x

    @staticmethod
    def backward(ctx, gradient):
        return torch.full_like(gradient, 3)


class ChangesUpstream(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return -x

    @staticmethod
    def backward(ctx, gradient):
        result = -gradient
        gradient.data.fill_(5)
        return result


class WrongWhenCompiled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, gradient):
        return gradient * (2 + torch.compiler.is_compiling())


@torch.compiler.disable
def never_compiled(x):
    return x.sin()


def breaks_the_graph(x):
    return never_compiled(x.cos())


def matmul_in_tf32(a, b):
    a, b = ((t.contiguous().view(torch.int32) + 2**12 & -(2**13)).view(t.dtype) for t in (a, b))
    return a @ b


def matmul_split_k(a, b):
    pieces = zip(a.float().chunk(8, 1), b.float().chunk(8, 0))
    return sum((left @ right).to(a.dtype) for left, right in pieces)


def _fresh_generator():
    _state["draws"] = _state.get("draws", 0) + 1
    return torch.Generator().manual_seed(_state["draws"])


def sums_in_any_order(x):
    """As atomic additions do."""
    return x[:, torch.randperm(x.shape[1], generator=_fresh_generator())].sum(-1)


class VariesInBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, gradient):
        part = gradient * torch.rand((), generator=_fresh_generator())
        return (2 * gradient - part) + part


def convolves_in_tf32(x, w):
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
        return torch.nn.functional.conv2d(x, w)


def notes_its_gpu(x):
    Path(f"on {torch.cuda.get_device_properties(x.device).uuid}").touch()
    return x.amax(-1)


def on_float8_tensor_cores(a, b, fraction_bits=13):
    """a @ b as on Hopper: 32 products at a time, all cut to the bits of the largest term."""

    def cut(terms, largest):
        unit = torch.ldexp(torch.ones_like(largest), largest.frexp()[1] - 1 - fraction_bits)
        return (terms / unit).trunc() * unit

    total = torch.zeros(len(a), 1, b.shape[1], dtype=torch.float64)
    for left, right in zip(a.double().split(32, 1), b.double().split(32)):
        terms = torch.cat([total, left[:, :, None] * right], 1)
        total = cut(terms, terms.abs().amax(1, keepdim=True)).sum(1, keepdim=True)
        total = cut(total, total)
    return total[:, 0].float()
