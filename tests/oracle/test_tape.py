"""A tape replays what was recorded, and a taint follows exactly what depends on it."""

import pytest
import torch
import torch.nn.functional as F
from helpers import case_of, identities, judge_of, rows_spec
from hypothesis import given, settings
from hypothesis import strategies as st

from opfuzz._oracle.precision import Precision
from opfuzz._oracle.probe import Probe
from opfuzz._oracle.recorder import record
from opfuzz._oracle.rounding import Rounding
from opfuzz._oracle.taint import UNKNOWN, Taint
from opfuzz._spec.model import Accuracy


def row_by_row(x):
    out = torch.empty_like(x)
    for t in range(len(x)):
        out[t] = x[t] * 2
    return out


def through_a_view(x):
    y = x.clone()
    y[1:].mul_(y[:1].clone())
    return y


# Each keeps a square matrix square, and has no slope of 0.
STEPS = [
    torch.sin,
    row_by_row,
    through_a_view,
    lambda x: x.T,
    lambda x: x.flip(0) + 1,
    lambda x: x.cumsum(1),
    lambda x: x.float() - x.mean(0, keepdim=True) / 2,
    lambda x: x.clone().unsqueeze_(0).squeeze_(0).add_(1),
    lambda x: torch.cat([x[1:], x[:1]]),
    lambda x: x @ torch.arange(1.0, 1 + x.numel()).view(x.shape).sqrt() / 9,
    lambda x: torch.view_as_real((torch.complex(x, x) * 1j).conj().resolve_conj())[..., 0] * 1,
    lambda x: x.softmax(0),
    lambda x: F.leaky_relu(x, 0.5),
]
PROGRAMS = st.lists(st.sampled_from(STEPS), min_size=1, max_size=4)


def recorded(program, x):
    def run(observer):
        y = observer.input(x, "x", torch.float32)
        for step in program:
            y = step(y)
        return [y]

    return record(run)


def matrix(seed):
    return torch.randn(3, 3, generator=torch.Generator().manual_seed(seed)).double()


@settings(max_examples=150)
@given(PROGRAMS, st.integers(0, 99))
def test_a_replay_on_other_inputs_gives_their_result(program, seed):
    tape, other = recorded(program, matrix(seed)), matrix(seed + 1)
    rounding = Rounding(
        tape, Precision.of([torch.float32], False, Accuracy()), is_float32_result=False
    )
    given = {tape.named["x"].storage: other}
    (result,) = Probe(rounding, 0, gain=0.0, crosses_jumps=True, given=given).run()
    torch.testing.assert_close(result, recorded(program, other).results[0].data)


@settings(max_examples=150)
@given(PROGRAMS, st.integers(0, 8))
def test_a_taint_reaches_what_a_nan_would(program, place):
    x = matrix(0)
    mask = torch.arange(9).view(3, 3) == place
    tape = recorded(program, x)
    (unknown,) = Taint(tape, {tape.named["x"]: mask.to(torch.uint8) * UNKNOWN}).unknown()
    assert torch.equal(
        unknown, recorded(program, x.masked_fill(mask, torch.nan)).results[0].data.isnan()
    )


@pytest.mark.parametrize(
    "reference",
    [
        "x.float().exp()",
        "x.to(torch.float32).exp().type_as(x)",
        "x.exp() * torch.ones(1, dtype=torch.float32)",
        "x[..., None].exp().sum(-1, dtype=torch.float32)",
    ],
)
def test_a_cast_to_float32_leaves_the_truth_in_float64(reference):
    verdict = judge_of(rows_spec("x", reference))(case_of(x=[[1.0]]))
    assert "expected 2.71828183," in verdict.findings[0].message


def test_a_narrower_cast_defines_the_op():
    judge = judge_of(rows_spec("x", "x.bfloat16().float()", "checks: {gradient: false}"))
    assert identities(judge(case_of(x=[[1.003]]))) == [("reference", "out", "values")]
    assert identities(judge(case_of(x=[[1.5]]))) == []


def test_a_cast_to_float8_is_a_jump_that_only_rounding_crosses():
    def verdict(op, x):
        cast = ".to(torch.float8_e4m3fn).float()"
        spec = rows_spec(f"({op}){cast}", f"(x * 0.1){cast}", "checks: {gradient: false}")
        return identities(judge_of(spec)(case_of(x=[[x]])))

    # 1.0625 lies half way between two codes.
    assert verdict("x * 0.1000001", 10.625) == verdict("x * 0.0999999", 10.625) == []
    assert verdict("x * 0.12", 10.625) == verdict("(x * 0.1).half()", 10.626) != []


def test_a_reference_may_read_the_bits_of_a_float32():
    cut = "(x.float().view(torch.int32) & -8192).view(torch.float32)"
    judge = judge_of(rows_spec(cut, cut, "checks: {gradient: false}"))
    assert judge(case_of(x=[[1.2345, -7.7]])).findings == ()


def test_a_search_notices_a_cast_that_only_some_sizes_take():
    reference = "(x.float() if N > 1 else x).add(1e4).sub(1e4)"
    judge = judge_of(rows_spec("x", reference, "checks: {gradient: false}"))
    for row in ([0.1], [0.1, 0.2]):
        assert judge(case_of(dims={"B": 1, "N": len(row)}, x=[row]), "search").findings == ()
