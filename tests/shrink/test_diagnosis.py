import itertools
import math

import pytest
import torch
from helpers import ROWS, judge_of, rows_spec, shrunk_failure

from opfuzz._checks.common.patterns import patterns
from opfuzz._core.case import widen
from opfuzz._oracle.comparison import Comparison
from opfuzz._oracle.precision import Precision
from opfuzz._shrink.describe import describe
from opfuzz._shrink.diagnose import diagnose
from opfuzz._shrink.other_dtypes import in_other_dtypes
from opfuzz._shrink.retest import retest_result
from opfuzz._spec.model import Accuracy

COLUMNS = "dims: {B: 1..3, N: 1..2000}\ninputs: {x: {shape: [B, N]}}"
ADVICE = "If the op needs that, set 'layout: contiguous' in the spec."
FEW = "dims: {N: 1..4}\ninputs: {x: {shape: [N]}}\nchecks: {gradient: false}"
SCALED = "dims: {N: 9}\ninputs: {x: {shape: [N]}, scale: [2, 3]}"


def hints(spec, dtype="float32"):
    shrinker = shrunk_failure(spec, dtype)
    judge = judge_of(shrinker.spec)

    def retest(case):
        verdict = judge(case, "search")
        return retest_result(verdict.findings, verdict.coverage, shrinker.finding)

    return [*diagnose(shrinker, retest), *describe(shrinker), *in_other_dtypes(shrinker, retest)]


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
            [f"Passes with x contiguous. {ADVICE}"],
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
        (rows_spec("KERNELS:reads_40_columns"), "float32", ["Passes when N <= 40."]),
        (
            f"op: x.mean()\nreference: x.sum()\n{FEW}",
            "float32",
            ["At N = 4: off by a constant factor of 1/4."],
        ),
        (
            f"op: x * scale\nreference: x\n{SCALED}",
            "float32",
            ["At scale = 2: off by a constant factor of 2."],
        ),
        (
            rows_spec("x + x.storage_offset() % 2", "x"),
            "float32",
            ["Passes with x at storage offset 0."],
        ),
    ],
    ids=itertools.count(),
)
def test_a_failure_says_what_kind_it_is_and_nothing_else(spec, dtype, sentences):
    assert hints(spec, dtype) == sentences


def patterns_of(got, truth):
    comparison = Comparison(got, truth, Precision.of([got.dtype], False, Accuracy()))
    assert comparison.wrong.any()
    return patterns(comparison)


def test_noise_just_past_the_budget_is_not_called_a_permutation():
    truth = torch.linspace(1, 2, 500, dtype=torch.float64)
    got = (truth + 0.02 * (-1) ** torch.arange(500)).bfloat16()
    assert patterns_of(got, truth) == ()


@pytest.mark.parametrize(
    ("got", "truth", "seen"),
    [
        ([0.0, 0.0], [1.0, math.inf], ("It is all zeros.",)),
        ([0.0, 1e-12], [1.0, 2.0], ()),
        ([0.0, 5.0], [1.0, math.nan], ()),
        ([2.0, 4.0, 5.0], [1.0, 2.0, math.inf], ()),
        ([2.0, 4.0, math.inf], [1.0, 2.0, math.inf], ("Off by a constant factor of 2.",)),
        ([1 - 2j, 3 + 1j], [1 + 2j, 3 - 1j], ("The right values, conjugated.",)),
        ([1 + 6e-7j, 1 - 6e-7j], [1 + 0j, 1 + 0j], ()),
    ],
)
def test_a_pattern_holds_for_every_element(got, truth, seen):
    assert patterns_of(torch.tensor(got), widen(torch.tensor(truth))) == seen
