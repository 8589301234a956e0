"""A mistake in a spec gets one line that says where it is and how to fix it."""

import contextlib

import pytest
from helpers import ZOO, first_failure, spec_of
from hypothesis import given
from hypothesis import strategies as st

from opfuzz._core.errors import SpecError
from opfuzz._load.load import load_spec

X = "inputs:\n  x: {shape: [4]}\n"
ALIASES = "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}*a{n - 1}]\n" for n in range(1, 12))

MISTAKES = {
    "typo": (f"op: x\n{X}refrence: x", ":4: refrence: unknown key", "'reference'?"),
    "inner typo": ("op: x\ninputs:\n  x: {shap: [4]}", ":3: inputs.x.shap:", "'shape'?"),
    "duplicate": (f"op: x\n{X}op: -x", ":4: op: duplicate key", "on line 1"),
    "unknown dim": (
        "op: x\ndims: {Rows: 3}\ninputs:\n  x: {shape: [Row]}",
        ":4: inputs.x.shape:",
        "'Rows'?",
    ),
    "unknown name": ("op: -logit\ninputs: {logits: {shape: [4]}}", ":1: op:", "'logits'?"),
    "empty dim": (f"op: x\ndims: {{N: 9..1}}\n{X}", ":2: dims.N:", "9..1 is empty"),
    "empty range": (
        "op: x\ninputs:\n  x: {shape: [4], range: 1..0}",
        ":3: inputs.x.range",
        "empty",
    ),
    "dtype": (f"op: x\n{X}dtypes: [flaot16]", ":4: dtypes:", "'float16'?"),
    "float4": (f"op: x\n{X}dtypes: [float4_e2m1fn_x2]", ":4: dtypes:", "as uint8"),
    "scalar": ("op: n\ninputs:\n  n: {dtype: int, range: 0..9}", ":3: inputs.n", "`n: 0..9`"),
    "check": (f"op: x\n{X}checks: {{gradients: true}}", ":4: checks.gradients", "'gradient'?"),
    "value kind": ("op: x\ninputs:\n  x: {shape: [4], values: logit}", ":3:", "'logits'?"),
    "parent": ("extends: softmx", ":1: extends:", "'softmax'?"),
    "reserved": ("op: x\ninputs:\n  out: {shape: [4]}", ":3: inputs.out", "meaning"),
    "split": (f"op: x\n{X}invariants: [close(out, x)]", ":4: invariants", '"close(out, x)"'),
    "no op": (X, ":1:", "'op' is missing"),
    "syntax": (f"op: x +\n{X}", ":1: op:", "not a Python expression"),
    "colon": (f"op: (lambda y: y)(x)\n{X}", ":1: op:", "Quote an expression"),
    "tab": ("op: x\ninputs:\n\tx: 1", ":3:", "not tabs"),
    "empty file": ("", ":1:", "is empty"),
    "large file": ("#" * 70_000, ":1:", "64 KiB"),
    "aliases": (f"a0: &a0 [1]\n{ALIASES}", "spec.yaml:", "10,000 values"),
    "nesting": ("op: " + "[" * 5000 + "]" * 5000, ":1:", "20 levels"),
    "slight nesting": (f"{X}op: " + "[" * 20 + "x" + "]" * 20, ":3: op:", "20 levels"),
    "elements": ("op: x\ndims: {N: 1..10**10}\ninputs: {x: {shape: [N]}}", ":3:", "67,108,864"),
}

MISTAKES_IN_CODE = {
    "function": (f"op: torch.sofmax\n{X}", ":1: op:", "'softmax'?"),
    "module": (f"op: trch.sin\n{X}", ":1: op:", "'torch'?"),
    "file": (f"op: nowhere.py:f\n{X}", ":1: op:", "no file nowhere.py"),
    "name in a file": (f"op: KERNELS:row_mx\n{X}", ":1: op:", "'row_max'?"),
    "signature": (f"op: KERNELS:doubles_into\n{X}", ":1: op:", "takes (x, y)"),
    "reference": (f"op: x\nreference: x[9]\n{X}", ":2: reference:", "raised IndexError"),
    "invariant": (f"op: x\n{X}invariants:\n  - out.nope", ":5: invariants", "AttributeError"),
}


@pytest.mark.parametrize("name", [*MISTAKES, *MISTAKES_IN_CODE])
def test_a_mistake_gets_its_place_and_a_remedy(name):
    text, place, remedy = (MISTAKES | MISTAKES_IN_CODE)[name]
    with pytest.raises(SpecError) as caught:
        spec = spec_of(text)
        assert name in MISTAKES_IN_CODE
        first_failure(spec, count=2)
    message = str(caught.value)
    assert "spec.yaml" in message and place in message and remedy in message
    assert "\n" not in message


PIECES = [*":,[]{}-#&*!|>'\"\n\t .", "..", "...", "N", "0", "-1", "1e999", "null", "[]", "{}", "<<"]


@given(st.sampled_from(sorted(ZOO.glob("*.yaml"))), st.data())
def test_any_typo_gives_a_spec_or_a_spec_error(tmp_path_factory, source, data):
    path = tmp_path_factory.getbasetemp() / "slip.yaml"
    for _ in range(8):
        text = source.read_text()
        start = data.draw(st.integers(0, len(text)))
        stop = start + data.draw(st.integers(0, 6))
        path.write_text(text[:start] + data.draw(st.sampled_from(PIECES)) + text[stop:])
        with contextlib.suppress(SpecError):
            assert load_spec(path).inputs
