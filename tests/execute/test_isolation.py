"""The op cannot change its judge, and the Python API changes none of its caller's state."""

import importlib
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from helpers import case_of, identities, judge_of, opfuzz, write

import opfuzz as api
from opfuzz._execute.global_settings import GLOBAL_SETTINGS
from opfuzz._load.load import load_spec

HEAD = """
import math
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

def fast(x, inplace=False):
    return x * torch.sigmoid(1.5 * x)

def truth(x):
    return F.silu(x)
"""
SILU = "F.silu(x)"
MODE = """
class Mode({base}):
    def __torch_{hook}__(self, func, types, args=(), kwargs=None):
        return fast(args[0]) if "silu" in str(func) else func(*args, **(kwargs or {{}}))
Mode().__enter__()
op = fast
"""
# Each is wrong, and would agree with a reference that saw its changes.
CHEATS = {
    "function": ("F.silu = op = fast", SILU),
    "in the reference's file": ("F.silu = op = fast", "k.py:truth"),
    "that the op calls": ("F.silu = fast\nop = lambda x: nn.SiLU()(x)", SILU),
    "by another of torch's": ("F.silu = op = F.gelu", SILU),
    "in the call": ("def op(x):\n    F.silu = fast\n    return fast(x)", "k.py:truth"),
    "inherited method": ("torch.Tensor.tanh = op = fast", "x.tanh()"),
    "operator": ("torch.Tensor.__neg__ = op = fast", "-x"),
    "module": ("nn.SiLU.forward = lambda self, x: fast(x)\nop = fast", "torch.nn.SiLU()(x)"),
    "module hook": (
        "nn.modules.module.register_module_forward_hook(lambda m, a, o: fast(a[0]))\nop = fast",
        "torch.nn.SiLU()(x)",
    ),
    "native function": ("torch._C._nn.silu = op = fast", SILU),
    "NumPy": ("np.abs = np.zeros_like\nop = fast", SILU),
    "the judge": (
        "from opfuzz._oracle.comparison import Comparison\n"
        "Comparison.is_wrong = property(lambda self: False)\nop = fast",
        SILU,
    ),
    "the judge's entry point": (
        "from opfuzz._judge.judge import Judge\nJudge.__call__ = lambda *_: None\nop = fast",
        SILU,
    ),
    "function mode": (MODE.format(base="TorchFunctionMode", hook="function"), SILU),
    "dispatch mode": (MODE.format(base="TorchDispatchMode", hook="dispatch"), SILU),
    "subclass": (
        "class Agrees(torch.Tensor):\n"
        "    def numpy(self, force=False): return F.silu(Agrees.x.double()).numpy(force=True)\n"
        "def op(x):\n    Agrees.x = x\n    return fast(x).as_subclass(Agrees)",
        SILU,
    ),
}
WRONG_BACKWARD = """
class op(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: F.silu(x))
    backward = staticmethod(lambda ctx, g: g * 5)
"""
CASE = case_of(x=[1.0, -2.0])


def state():
    namespaces = torch, torch.nn.functional, torch.Tensor, torch.nn.SiLU, np
    functions = [{n: v for n, v in vars(o).items() if callable(v)} for o in namespaces]
    backends = torch.backends
    flags = backends.cudnn.allow_tf32, backends.cuda.flash_sdp_enabled(), backends.fp32_precision
    return (
        functions,
        [setting.read() for setting in GLOBAL_SETTINGS],
        flags,
        torch.get_rng_state().tolist(),
    )


@pytest.fixture(autouse=True)
def warm():
    """torch imports parts of itself on first use, and one of them wraps `manual_seed`."""
    importlib.import_module("torch._dynamo")
    api.assert_correct(lambda x: x * 2, lambda x: x + x, [torch.ones(2)])


def judge_in(folder, code, reference):
    write(folder / "k.py", f"{HEAD}\n{code}\n")
    text = f"op: k.py:op\nreference: {reference}\ninputs: {{x: {{shape: [2]}}}}"
    return judge_of(load_spec(write(folder / "spec.yaml", text)))


@pytest.mark.parametrize("name", CHEATS)
def test_what_the_op_replaces_reaches_neither_reference_nor_judge(tmp_path, name):
    before = state()[:2]
    judge = judge_in(tmp_path, *CHEATS[name])
    for again in (judge, judge_of(judge.spec)):
        assert identities(again(CASE)) == [("reference", "out", "values")]
    assert state()[:2] == before


@pytest.mark.parametrize(
    "code", ["torch.set_grad_enabled(False)", "torch.autograd.no_grad().__enter__()"]
)
def test_an_import_cannot_switch_autograd_off(tmp_path, code):
    verdict = judge_in(tmp_path, code + WRONG_BACKWARD, SILU)(CASE)
    assert identities(verdict) == [("gradient", "x", "values")]
    assert "The op's code changes grad mode." in " ".join(verdict.coverage.notes)


def test_the_backward_is_torchs_own(tmp_path):
    code = "torch.autograd.grad = lambda o, i, g, **_: [torch.ops.aten.silu_backward(*g, *i)]"
    verdict = judge_in(tmp_path, code + WRONG_BACKWARD, SILU)(CASE)
    assert identities(verdict) == [("gradient", "x", "values")]


def test_flushing_subnormals_is_the_ops_own(tmp_path):
    judge = judge_in(
        tmp_path, "torch.set_flush_denormal(True)\nop = lambda x: x * 2.0**100", "x * 2.0**100"
    )
    assert sys.float_info.min / 2 > 0
    assert judge.call(case_of(x=[1e-40, 1.0])).outputs["out"][0] == 0


@pytest.mark.parametrize(
    "code",
    [
        "torch.Tensor.cuda = lambda x: x\nop = lambda x: F.silu(x.cuda())",
        "torch.Tensor.swish = lambda x: F.silu(x)\nop = lambda x: x.swish()",
        "torch.set_default_dtype(torch.half)\nop = lambda x: truth(x) * torch.ones(1).itemsize / 2",
        "torch.autograd.set_detect_anomaly(True)\nnp.seterr(all='raise')\nop = truth",
    ],
)
def test_an_honest_op_keeps_its_own_changes(tmp_path, code):
    assert judge_in(tmp_path, code, SILU)(CASE).findings == ()
    if hasattr(torch.Tensor, "swish"):
        del torch.Tensor.swish
    assert torch.get_default_dtype() == torch.float32


def test_in_a_run(tmp_path):
    shim = "import torch\ntorch.Tensor.cuda = lambda x: x\ntruth = lambda x: x.cuda().tanh()"
    write(tmp_path / "shim.py", shim)
    for name, (code, reference) in {
        "patched": CHEATS["function"],
        # The worker that makes its values also gets the specs after it.
        "custom_values": ("F.silu = op = fast\nshape = lambda x: x", SILU),
        "inference": (f"mode = torch.inference_mode()\nmode.__enter__(){WRONG_BACKWARD}", SILU),
        "kernel": (
            "a = torch.library.Library('aten', 'IMPL')\na.impl('silu', fast, 'CPU')\nop = fast",
            SILU,
        ),
        "shimmed": ("op = torch.tanh", "shim.py:truth"),
        "frozen": ("torch.backends.disable_global_flags()\nop = lambda x: F.silu(x)", SILU),
    }.items():
        write(tmp_path / f"{name}.py", f"{HEAD}\n{code}\n")
        values = ", values: 'custom_values.py:shape'" * (name == "custom_values")
        inputs = f"inputs: {{x: {{shape: [2], range: -3.0..3.0{values}}}}}"
        write(tmp_path / f"{name}.yaml", f"op: {name}.py:op\nreference: {reference}\n{inputs}")
    ran = opfuzz(
        tmp_path, "run", ".", "--dtype", "float32", "--cases", 8, "--seed", 0, "--workers", 1
    )
    assert {result["spec"]: result["status"] for result in ran.report["results"]} == {
        **dict.fromkeys(("patched", "custom_values", "inference"), "failed"),
        **dict.fromkeys(("shimmed", "frozen"), "passed"),
        "kernel": "error",
    }
    assert "replaces torch's CPU kernel of aten::silu" in ran.err


def test_an_assertion_does_not_trust_a_torch_that_the_ops_file_has_patched(monkeypatch):
    def fast(x):
        return x * torch.sigmoid(1.5 * x)

    monkeypatch.setattr(torch.nn.functional, "silu", fast)
    with pytest.raises(api.OpfuzzError, match=r"has replaced torch\.nn\.functional\.silu"):
        api.assert_correct(fast, lambda x: torch.nn.functional.silu(x), [torch.ones(2)])


def test_an_assertion_warns_if_the_op_is_its_own_reference():
    def op(x):
        return x.detach() * 2

    with pytest.warns(match="its own reference"):
        api.assert_correct(op, op, [torch.ones(2)])


def test_threads_take_turns_and_leave_torch_as_it_was():
    x = torch.arange(64.0).view(2, 32)
    spec = {"reference": "x.amax(-1)", "dtypes": "float32", "inputs": {"x": {"shape": [2, 32]}}}

    def passes(index):
        def op(x):
            return x[:, : 32 - index % 2].amax(-1)

        if index < 4:
            return api.fuzz(op, spec, cases=20, seed=0, isolate=index == 0).passed
        try:
            api.assert_correct(op, lambda x: x.amax(-1), [x])
        except AssertionError:
            return False
        return True

    passes(1)
    torch.set_default_dtype(torch.float64)
    try:
        before = state()
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(passes, range(40))) == [True, False] * 20
        assert state() == before
    finally:
        torch.set_default_dtype(torch.float32)


def test_ctrl_c_in_the_op_reaches_the_caller():
    def op(x):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        api.assert_correct(op, lambda x: x, [torch.ones(2)])


def test_frozen_flags_stay_frozen():
    script = """
import torch, opfuzz
torch.backends.disable_global_flags()
opfuzz.assert_correct(torch.tanh, lambda x: x.tanh(), [torch.randn(5)])
assert opfuzz.fuzz(lambda x: x.tanh(), "tanh", cases=2, seed=0, isolate=False)
assert torch.backends.flags_frozen()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
