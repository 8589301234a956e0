import pytest
from helpers import assert_passes, first_failure, identities

from opfuzz._core.errors import SpecError

INPUTS = "dims: {B: 4..12, D: 1..6}\ninputs:\n  x: {shape: [B, D]}\n"


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    "op",
    [
        "torch.nn.Linear(D, 3)",
        "torch.nn.Tanh",
        "FUNCTIONS:Scale(D, frozen=True)",
        "FUNCTIONS:normed(D)",
        "torch.nn.Linear(D, D)\nloss: F.l1_loss",
    ],
)
def test_a_right_module_passes(op, dtype):
    target = "  y: {shape: [B, D]}\n" if "loss" in op else ""
    assert "gradient" in assert_passes(f"op: {op}\n{INPUTS}{target}", dtype, count=30).checks


def test_parameters_are_fuzzed_and_kept_in_the_case():
    verdict = first_failure(f"op: FUNCTIONS:ScaleTwice(D)\nreference: FUNCTIONS:Scale(D)\n{INPUTS}")
    assert identities(verdict) == [("reference", "out", "values")]
    assert (
        list(verdict.case.inputs) == ["x"] and (verdict.case.parameters["gain"].values != 1).any()
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("op: torch.nn.Linear", "Give its arguments"),
        ("op: torch.nn.Linear(D, 2)\nreference: x", "must be one"),
        ("op: torch.nn.Linear(D, 2)\nreference: torch.nn.Linear(D, 3)", r"bias \[3\]"),
        ("op: x\nloss: out.sum()", "only a module"),
    ],
)
def test_mistakes(text, words):
    with pytest.raises(SpecError, match=words):
        first_failure(f"{text}\n{INPUTS}", count=2)
