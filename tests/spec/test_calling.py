"""How a bare callable gets its inputs."""

import re
import subprocess
import sys

import pytest
from helpers import first_failure, opfuzz, write

from opfuzz._core.errors import SpecError
from opfuzz._load.load import load_spec

FUNCTIONS = """
import functools, torch

def named(x, *, scale): return x * scale
def with_default(x, bias=0, *, scale=1): return x * scale + bias
def rest(x, **options): return x * options["scale"]
def by_position(x, factor, *, scale=0): return x * factor + scale
decorated = torch.no_grad()(named)
partial = functools.partial(with_default, bias=0)
def wrong(x, *, scale): return x * scale + 1

def renamed(x, *, factor): return x * factor
def with_dim(x, block=1, *, N, scale): return x[:N] * scale
def fewer(x): return x
def more(x, scale, shift): return x * scale
"""


def spec_for(folder, op):
    write(folder / "k.py", FUNCTIONS)
    rest = "reference: x * scale\ndtypes: [float32]\ndims: {N: 1..8}\n"
    inputs = "inputs: {x: {shape: [N], range: -9..9}, scale: 0.5..2.0}"
    return write(folder / "spec.yaml", f"op: {op}\n{rest}{inputs}")


@pytest.mark.parametrize(
    "name", ["named", "with_default", "rest", "by_position", "decorated", "partial"]
)
def test_keyword_only_parameters_get_their_inputs_by_name(tmp_path, name):
    spec = load_spec(spec_for(tmp_path, f"k.py:{name}"))
    function, names = spec.op.as_function()
    assert names == ("x", "scale") and function(3, 2) == spec.op({"x": 3, "scale": 2}) == 6
    assert not first_failure(spec, count=4)


@pytest.mark.parametrize("name", ["renamed", "with_dim", "fewer"])
def test_the_call_that_is_advised_works(tmp_path, name):
    with pytest.raises(SpecError, match=r"spec\.yaml:1: op") as caught:
        load_spec(spec_for(tmp_path, f"k.py:{name}")).op.bind()
    spec = load_spec(spec_for(tmp_path, re.search("Write `(.*)`", str(caught.value))[1]))
    assert spec.op({"x": "ab", "scale": 2, "N": 2}) == ("ab" if name == "fewer" else "abab")


def test_no_call_is_advised_where_an_input_is_missing(tmp_path):
    with pytest.raises(SpecError, match=r"Add 'shift' to the inputs\.$"):
        load_spec(spec_for(tmp_path, "k.py:more")).op.bind()


def test_an_exported_script_gives_them_by_name(tmp_path):
    spec = spec_for(tmp_path, "k.py:wrong")
    ran = opfuzz(tmp_path, "run", spec, "--workers", 1, "--cases", 2, "--shrink-time", "100ms")
    case = ran.result("spec")["failures"][0]["case"]
    show = [sys.executable, "-m", "opfuzz", "show", case, "--specs", spec, "--export", "bug.py"]
    subprocess.run(show, cwd=tmp_path, check=True, capture_output=True)
    done = subprocess.run([sys.executable, "bug.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.stderr.splitlines()[-1].startswith("AssertionError")
