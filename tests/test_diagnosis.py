import pytest
import torch
from helpers import ROWS, rows_spec, shrunk_failure

from opfuzz._checks.patterns import patterns
from opfuzz._oracle.comparison import Comparison
from opfuzz._oracle.precision import Precision
from opfuzz._shrink.describe import describe
from opfuzz._shrink.diagnose import diagnose
from opfuzz._spec.model import Accuracy

COLUMNS = "dims: {B: 1..3, N: 1..2000}\ninputs: {x: {shape: [B, N]}}"


@pytest.mark.parametrize(
    ("spec", "dtype", "sentences"),
    [
        (rows_spec("x * 2.5", "x"), "float32", ["Off by a constant factor of 2.5."]),
        (rows_spec("x * 0", "x"), "float32", ["It is all zeros."]),
        (
            rows_spec("x.mean(-1)", "x.sum(-1)", "checks: {gradient: false}"),
            "float32",
            ["At B = 5, N = 7: off by a constant factor of 1/7."],
        ),
        (rows_spec("x.flip(-1)", "x"), "float32", ["The right values, in the wrong places."]),
        (
            f"op: x + (torch.arange(N) >= 512)\nreference: x\n{COLUMNS}",
            "float32",
            ["Passes when N <= 512.", "Wrong only from column 512 on."],
        ),
        (
            rows_spec("KERNELS:IgnoresUpstream", "3 * x"),
            "float32",
            ["The backward ignores the upstream gradient."],
        ),
        (
            rows_spec("x if x.is_contiguous() else x + 1", "x"),
            "float32",
            ["Passes with x contiguous. If the op needs that, set 'layout' in the spec."],
        ),
        (
            rows_spec("x + (x.dtype == torch.half)", "x"),
            "float16",
            ["The same case passes in float32 and bfloat16."],
        ),
        (
            f"op: FUNCTIONS:sin_off_by_a_thousandth\n{ROWS}",
            "float32",
            ["Off by a constant factor of 1.001."],
        ),
        (rows_spec("x.sin()", "x.cos()"), "float32", []),
    ],
    ids=range(10),
)
def test_a_failure_says_what_kind_it_is_and_nothing_else(spec, dtype, sentences):
    shrinker = shrunk_failure(spec, dtype)
    assert [*diagnose(shrinker), *describe(shrinker)] == sentences


def test_noise_just_past_the_budget_is_not_called_a_permutation():
    truth = torch.linspace(1, 2, 500, dtype=torch.float64)
    got = (truth + 0.02 * (-1) ** torch.arange(500)).bfloat16()
    comparison = Comparison(got, truth, Precision.of([got.dtype], False, Accuracy()))
    assert comparison.wrong.any() and patterns(comparison) == ()
