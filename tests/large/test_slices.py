"""Large cases, with the limits so low that a few thousand elements count as large."""

import math
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from helpers import assert_script_tells, cases_of, identities, judge_of, spec_of
from hypothesis import given
from hypothesis import strategies as st

from opfuzz._config.settings import Judging
from opfuzz._core.coverage import NO_MEMORY
from opfuzz._core.layouts import lay_out
from opfuzz._core.results import Result, Target
from opfuzz._core.slices import Slice
from opfuzz._engine.schedule.status import status_of
from opfuzz._generate.build import build_case
from opfuzz._generate.recipe import Recipe
from opfuzz._judge.judge import Judge
from opfuzz._judge.large import screen
from opfuzz._judge.large.plan import LIMITS, Limits, plan_of
from opfuzz._oracle.precision import Precision
from opfuzz._oracle.reference import Reference
from opfuzz._report.text import result_detail
from opfuzz._shrink.shrinker import Shrinker
from opfuzz._shrink.stages import shrink_case
from opfuzz._spec.model import Accuracy

OPS = Path(__file__).with_name("large_ops.py")
LOW = Limits(measured=64, large=2**11, sample=2**9, exact=2**12, forward=2**12, backward=2**11)
ROWS = "dims: {B: 300, N: 24}\ninputs: {x: {shape: [B, N]}}\n"
SCALED = "reference: x * w\ndims: {B: 300, N: 24}\ninputs: {x: {shape: [B, N]}, w: {shape: [N]}}\n"
NORMED = SCALED.replace("x * w", "F.layer_norm(x, [N], w)")
MATMUL = "dims: {M: 64, K: 64, N: 64}\ninputs: {a: {shape: [M, K]}, b: {shape: [K, N]}}\n"
HEADS = "dims: {S: 40}\ninputs: {q: &s {shape: [3, S, 8]}, k: *s, v: *s}\n"
SDPA = "F.scaled_dot_product_attention(q, k, v%s)"
ROW_77 = "(torch.arange(B) == 77)[:, None]"


@pytest.fixture(autouse=True)
def low_limits(monkeypatch):
    for name, value in vars(LOW).items():
        monkeypatch.setattr(LIMITS, name, value)


def ordinary(spec, dtype="float32", **sizes):
    known = next(cases_of(spec, dtype, 1)).sizes | sizes
    looks = (("ordinary", "contiguous"),) * (len(spec.tensors) + 1)
    return build_case(spec, Recipe(dtype, tuple(known.items()), looks, 1, 1), alone=True)


def verdict_of(text, dtype="float32", **judging):
    judge = judge_of(text, **judging)
    return judge(ordinary(judge.spec, dtype))


def plan_for(text, edit=lambda case: case):
    spec = judge_of(text).spec
    return plan_of(spec, edit(ordinary(spec)), lambda case: Reference(spec, case), 2**32, False)


@pytest.mark.parametrize(
    ("text", "axes"),
    [
        (f"op: x.softmax(-1)\n{ROWS}", [{"x": 0}]),
        (f"op: x.softmax(0)\n{ROWS}", [{"x": 1}]),
        (f"op: x.exp().T\n{ROWS}", [{"x": 0}, {"x": 1}]),
        (f"op: x.view(B, 2, -1).sum(1)\n{ROWS}", [{"x": 0}]),
        (f"op: x.cumsum(0)\n{ROWS}", [{"x": 1}]),
        (f"op: x / B\n{ROWS}", [{"x": 1}]),
        (f"op: x + torch.arange(B)[:, None]\n{ROWS}", [{"x": 1}]),
        (f"op: x - x.mean()\n{ROWS}", []),
        (f"op: x * (torch.arange(len(x)) != 177)[:, None]\n{ROWS}", [{"x": 1}]),
        (f"op: torch.cat([x[:, :16] * 2, x[:, 16:]], 1)\n{ROWS}", [{"x": 0}]),
        (f"op: x / x.norm().clamp(min=5)\n{ROWS}", []),
        (f"op: F.dropout(x)\n{ROWS}", []),
        (f"op: a @ b\n{MATMUL}", [{"a": 0}, {"b": 1}]),
        (f"op: x\n{NORMED}", [{"x": 0}]),
        (f"op: {SDPA % ''}\n{HEADS}", [{"q": 1}, {"v": 2}, {"q": 0, "k": 0, "v": 0}]),
        (f"op: {SDPA % ', is_causal=True'}\n{HEADS}", [{"v": 2}, {"q": 0, "k": 0, "v": 0}]),
        (f"op: x * (torch.arange(B) < n)[:, None]\n{ROWS[:-2]}, n: 290}}", [{"x": 1}]),
    ],
)
def test_axes_are_found_by_testing_the_reference(text, axes):
    LIMITS.forward = 2**20
    assert [axis.inputs for axis in plan_for(text).axes] == axes


def test_constant_values_do_not_make_an_axis():
    def zeros(case):
        return case.with_operand("x")(lay_out(torch.zeros(300, 24), "contiguous"))

    assert [axis.inputs for axis in plan_for(f"op: x.cumsum(0)\n{ROWS}", zeros).axes] == [{"x": 1}]


def test_an_axis_that_saves_no_work_does_not_count_as_work():
    for LIMITS.forward in (2**12, 2**20):
        plan = plan_for(f"op: {SDPA % ', is_causal=True'}\n{HEADS}")
        assert 3 * 40 * 40 < plan.cost(plan.counts(plan.whole)) < 10 * 3 * 40 * 40


def test_the_sample_has_the_ends_an_edge_and_the_first_offset_past_2_to_the_31():
    def huge(case):
        return case.with_operand("x")(lay_out(case.tensors["x"].values, "huge dim 0"))

    plan = plan_for(f"op: x.softmax(-1)\n{ROWS}", huge)
    (rows,), stride = plan.sample([[5]]), plan.case.tensors["x"].strides[0]
    assert {0, 5, 299, math.ceil(2**31 / stride)} <= set(rows) and len(rows) < 20
    (rows,) = plan_for(f"op: x.softmax(-1)\n{ROWS}").sample([[]])
    assert any(row and row % 16 == 0 and row - 1 in rows for row in rows)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "text",
    [
        f"op: torch.softmax(x, -1)\nreference: x.exp() / x.exp().sum(-1, True)\n{ROWS}",
        f"op: (a.float() @ b.float()).to(a.dtype)\nreference: a @ b\n{MATMUL}",
        f"op: {OPS}:in_order\n{SCALED}",
        f"op: {SDPA % ''}\nreference: (q @ k.mT * 8**-0.5).softmax(-1) @ v\n{HEADS}",
        f"op: x.float().square().mean().to(x.dtype)\nreference: (x * x).mean()\n{ROWS}",
        f"op: x.max(-1)\nreference: torch.max(x, -1)\n{ROWS}",
    ],
)
def test_a_right_op_passes_in_every_style_and_most_of_it_is_judged(text, dtype):
    judge = judge_of(text)
    verdicts = [judge(case, "search") for case in cases_of(judge.spec, dtype, 6)]
    assert [identities(verdict) for verdict in verdicts] == [[]] * 6
    assert all(verdict.coverage.large["cases"] == 1 for verdict in verdicts)
    assert sum(verdict.coverage.mostly_unjudged for verdict in verdicts) <= 1


@pytest.mark.parametrize(
    "wrong",
    [
        f"x.softmax(-1) * (1 + 1e-4 * {ROW_77})",
        f"x.softmax(-1).masked_fill({ROW_77} & (torch.arange(N) == 5), math.nan)",
        f"x.softmax(-1).where(~{ROW_77}, x.roll(1, 0).softmax(-1))",
    ],
)
def test_a_fault_in_one_row_that_is_not_sampled_fails_at_its_own_index(wrong):
    assert 77 not in plan_for(f"op: x.softmax(-1)\n{ROWS}").sample([[]])[0]
    (finding,) = verdict_of(f"op: {wrong}\nreference: x.softmax(-1)\n{ROWS}").findings
    assert "Worst: out[77, " in finding.message and finding.heat.rows == (77, 77)
    assert {position // 24 for position in finding.elements} == {77}
    assert finding.slices["x"].indices == ((77,), None)


def test_a_gradient_that_cancels_in_a_row_casts_no_doubt_on_an_op_too_large_to_probe():
    reference = "(q @ k.mT / 8**0.5 + torch.full([S, S], -math.inf).triu(1)).softmax(-1) @ v"
    text = f"op: {SDPA % ', is_causal=True'}\nreference: {reference}\n{HEADS}"
    verdict = verdict_of(text, memory=2**19)
    assert not (verdict.findings or verdict.coverage.large["doubtful"])
    assert verdict.coverage.evidence["gradients"] > 2800


def test_a_row_that_was_never_written_is_a_failure_of_memory():
    verdict = verdict_of(f"op: {OPS}:skips_a_row\nreference: x.clone()\n{ROWS}")
    assert identities(verdict) == [("memory", "out", "poison")]


def test_one_wrong_integer_or_copied_value_fails():
    for op, reference in (
        (f"x.argmax(-1) + {ROW_77}[:, 0]", "x.argmax(-1)"),
        (f"x + 1e-5 * {ROW_77}", "x.clone()"),
    ):
        (finding,) = verdict_of(f"op: {op}\nreference: {reference}\n{ROWS}").findings
        assert "Worst: out[77" in finding.message


@pytest.mark.parametrize(
    ("op", "dtype", "subject"),
    [
        ("drops_a_row_of_x", "float32", "x"),
        ("drops_a_row_of_w", "float32", "w"),
        ("scales_w", "float32", "w"),
        ("adds_in_half", "float32", "w"),
        ("drops_a_row_of_x", "bfloat16", "x"),
    ],
)
@pytest.mark.parametrize("is_normed", [False, True])
def test_a_wrong_gradient_fails_even_if_all_rows_share_its_input(op, dtype, subject, is_normed):
    text = f"op: {OPS}:{op}\n{SCALED}"
    if is_normed:
        # Its columns cannot be cut, so no slice holds a whole element of w.grad.
        text = f"op: {OPS}:{op}(F.layer_norm(x.float(), [N]).to(x.dtype), w)\n{NORMED}"
    judge = judge_of(text)
    verdict = judge(ordinary(judge.spec, dtype))
    assert identities(verdict) == [("gradient", subject, "values")]
    assert identities(judge(verdict.case)) == identities(verdict)


def test_a_wrong_backward_of_an_op_that_is_its_own_reference_fails():
    text = f"op: {OPS}:scales_w\n{SCALED.partition(chr(10))[2]}"
    assert identities(verdict_of(text)) == [("gradient", "w", "slope")]


def test_an_axis_that_only_the_real_values_refute_raises_no_alarm_and_hides_no_fault():
    masked = "x.softmax(-1) * ((x[:, :1] < 0).cumsum(0) < 100)"
    assert plan_for(f"op: {masked}\n{ROWS}").axes
    assert not verdict_of(f"op: 1 * {masked}\nreference: {masked}\n{ROWS}").findings
    LIMITS.forward = 2**20
    assert verdict_of(f"op: x.softmax(-1)\nreference: {masked}\n{ROWS}").findings


def test_rows_that_only_the_gradient_couples_raise_no_alarm_and_hide_no_fault():
    coupled = "x + (x.mean(0).detach() - x.mean(0))"
    assert {"x": 0} in [axis.inputs for axis in plan_for(f"op: {coupled}\n{ROWS}").axes]
    text = f"op: %s\nreference: {coupled}\n{ROWS}"
    assert not verdict_of(text % "x - x.mean(0) + x.detach().mean(0)").findings
    assert identities(verdict_of(text % "1 * x")) == [("gradient", "x", "values")]


@pytest.mark.parametrize(("dtype", "value"), [("float32", -1e9), ("bfloat16", -2048)])
def test_a_mask_value_hides_no_error_beside_it(dtype, value):
    masked = f"x.masked_fill(torch.arange(N) > 11, {value}).log_softmax(-1)"
    text = f"op: {masked} + %s * {ROW_77}.to(x.dtype)\nreference: {masked}\n{ROWS}"
    (finding,) = verdict_of(text % 1, dtype).findings
    assert "Worst: out[77, " in finding.message
    right = verdict_of(text % 0, dtype)
    assert not right.findings and right.coverage.unjudged < 10


def test_a_known_failure_hides_no_other_in_another_slice():
    first = "(torch.arange(B) < 70)[:, None]"
    known = f"known: [{{reason: old, check: reference, when: '{first}'}}]"
    text = f"op: x.softmax(-1) + {first} + %s * {ROW_77}\nreference: x.softmax(-1)\n{ROWS}{known}"
    assert [finding.known for finding in verdict_of(text % 0).findings] == ["old"]
    assert [finding.known for finding in verdict_of(text % 0.01).findings] == [None]


def test_targets_as_many_as_the_classes_leave_a_loss_its_miniature():
    inputs = "{x: {shape: [N, N]}, t: {shape: [N], dtype: int64, range: 0..N-1}}"
    text = f"\ndims: {{N: 90}}\ninputs: {inputs}"
    plan = plan_for(f"op: F.cross_entropy(x, t, reduction='none'){text}")
    assert [axis.inputs for axis in plan.axes] == [{"x": 0, "t": 0}]
    wrong = f"op: F.cross_entropy(x + (x - x.detach()), t)\nreference: F.cross_entropy(x, t){text}"
    assert identities(verdict_of(wrong, memory=2**20)) == [("gradient", "x", "values")]


def test_a_gross_error_in_half_precision_needs_no_probes_even_if_they_fit():
    text = f"op: (x - x.mean()) * 3\nreference: x - x.mean()\n{ROWS}"
    verdict = verdict_of(text, "bfloat16")
    assert verdict.findings and not verdict.coverage.large["exact"]


def test_a_result_that_is_barely_suspect_in_most_elements_gets_the_rule():
    text = f"op: (x * x).sum() * (1 + 1e-5)\nreference: (x * x).sum()\n{ROWS}"
    text += "checks: {gradient: false}"
    coverage = verdict_of(text).coverage
    assert coverage.large["exact"] == 1 and not coverage.unjudged
    assert verdict_of(text, memory=2**19).coverage.large["doubtful"]


def test_a_known_cause_covers_a_gross_error():
    known = "known: [{reason: old, check: reference, cause: half_accumulation}]"
    text = f"op: {OPS}:_added_in_half(x.reshape(-1, 1) ** 2)\nreference: (x * x).sum()[None]\n"
    verdict = verdict_of(text + ROWS + known, "bfloat16")
    assert [finding.known for finding in verdict.findings] == ["old"]


def test_an_error_that_the_reference_would_make_too_is_not_gross():
    logs = "(1 + x * 1e-5).log()"
    text = f"op: 1 * {logs} - {logs}.mean()\nreference: {logs} - {logs}.mean()\n{ROWS}"
    assert not verdict_of(text).findings
    assert not verdict_of(text, memory=2**19).findings


def test_one_case_with_a_nan_that_cannot_be_probed_keeps_a_run_from_passing():
    text = f"op: (x - x.mean()).masked_fill({ROW_77}, %s)\nreference: x - x.mean()\n{ROWS}"
    coverage = verdict_of(text % "nan", memory=2**19).coverage
    result = Result(Target(Path("s.yaml")), "float32", "passed", cases=10, coverage=coverage)
    status, reason = status_of(result, None, None)
    assert status == "inconclusive" and "--memory" in reason


def test_a_strided_result_is_copied_once(monkeypatch):
    got, copies = torch.rand(64, 64, 64).transpose(0, 1), []
    rows = screen._rows
    monkeypatch.setattr(screen, "_rows", lambda t: copies.append(not t.is_contiguous()) or rows(t))
    precision = Precision.of([got.dtype], False, Accuracy())
    assert not screen.Screen(got, got.double(), precision, screen.Traits()).suspects
    assert sum(copies) == 2


def test_a_gross_error_needs_no_probes_and_a_subtle_one_beyond_memory_is_doubtful():
    text = f"op: (x - x.mean()) * %s\nreference: x - x.mean()\n{ROWS}checks: {{gradient: false}}"
    (finding,) = verdict_of(text % 1.1, memory=2**19).findings
    assert finding.is_wrong and finding.is_about_reference
    subtle = verdict_of(text % 1.0001, memory=2**19)
    assert not subtle.findings and subtle.coverage.large["doubtful"] and subtle.coverage.unjudged
    assert verdict_of(text % 1.0001).findings


def test_where_the_reference_is_too_slow_a_nan_still_fails_and_the_line_says_so():
    LIMITS.compared = 2**10
    text = f"op: %s\nreference: x.softmax(-1)\n{ROWS}"
    assert verdict_of(text % f"x.softmax(-1).masked_fill({ROW_77}, math.nan)").findings
    coverage = verdict_of(text % "torch.softmax(x, 1)").coverage
    result = Result(Target(Path("s.yaml")), "float32", "passed", cases=1, coverage=coverage)
    assert "only for NaN and infinity" in result_detail(result)
    assert coverage.evidence["values"] < 1000


def test_a_case_past_the_memory_limit_is_refused_before_the_op_runs():
    coverage = verdict_of(f"op: 1 / 0 * x\nreference: x\n{ROWS}", memory=2**16).coverage
    assert coverage.excused == {NO_MEMORY: 7200} and "Try --memory" in str(coverage.notes)


def test_an_op_that_is_its_own_reference_runs_as_the_op_first():
    phases = []
    judge = Judge(
        spec_of(f"op: x.softmax(-1)\n{ROWS}"), Judging("cpu"), lambda p, _: phases.append(p)
    )
    assert judge(ordinary(judge.spec)).coverage.large
    assert phases.index("forward") < phases.index("reference")


def test_a_slot_that_the_reference_leaves_alone_may_not_change():
    inputs = "dims: {B: 300, N: 24}\ninputs: {x: {shape: [B, N], mutated: output, grad: false}}"
    text = f"op: {OPS}:%s\nreference: {OPS}:triples_a_column\n{inputs}"
    assert [f.kind for f in verdict_of(text % "also_nudges_a_row").findings] == ["other slots"]
    assert not verdict_of(text % "triples_a_column").findings


def test_a_replay_judges_the_element_that_had_failed():
    text = f"op: x.softmax(-1) * (1 + %s * {ROW_77})\nreference: x.softmax(-1)\n{ROWS}"
    failed = verdict_of(text % 0.01)
    again = judge_of(text % 0, earlier_failure=failed.findings[0])(failed.case)
    assert (again.findings, again.why_unproven) == ((), None)
    excused = (text % 0.01).replace(
        "reference: x.softmax(-1)", f"reference: x.softmax(-1) * (1 + 0.01 * {ROW_77})"
    )
    assert judge_of(excused, earlier_failure=failed.findings[0])(failed.case).why_unproven


def test_a_replay_shows_that_a_gross_error_is_fixed():
    text = f"op: (x - x.mean()) * %s\nreference: x - x.mean()\n{ROWS}"
    failed = verdict_of(text % 1.1, memory=2**19)
    again = judge_of(text % 1, memory=2**19, earlier_failure=failed.findings[0])(failed.case)
    assert (again.findings, again.why_unproven) == ((), None)


def test_a_reference_without_a_gradient_leaves_the_values_judged():
    coverage = verdict_of(f"op: x.exp()\nreference: x.detach().exp()\n{ROWS}").coverage
    assert "gradient" in coverage.not_run and not coverage.unjudged
    assert coverage.evidence["values"] == 7200 and not coverage.evidence["gradients"]


def test_a_replay_shows_that_a_shared_gradient_is_fixed():
    text = f"op: {OPS}:%s(F.layer_norm(x, [N]), w)\n{NORMED}"
    failed = verdict_of(text % "drops_a_row_of_w")
    again = judge_of(text % "right", earlier_failure=failed.findings[0])(failed.case)
    assert (again.findings, again.why_unproven) == ((), None)


def test_an_exported_script_asserts_on_the_whole_result():
    wrong = "x.softmax(-1) * (1 + 0.01 * (torch.arange(B) == 77)[:, None])"
    assert_script_tells(f"\nreference: x.softmax(-1)\n{ROWS}", wrong, "x.softmax(-1)")


def test_shrinking_starts_from_the_slice():
    wrong = "x.softmax(-1) * (1 + (x[:, :1] == 9))"
    judge = judge_of(f"op: {wrong}\nreference: x.softmax(-1)\n{ROWS.replace('300', '1..300')}")
    case = ordinary(judge.spec, B=300)
    case.tensors["x"].values[77, 0] = 9
    verdict, tried = judge(case), []

    def test(candidate):
        tried.append(candidate.dims["B"])
        again = judge(candidate, "quick")
        return (again.case, again.findings[0]) if again.findings else None

    shrinker = Shrinker(judge.spec, verdict.case, verdict.findings[0], test)
    assert shrink_case(shrinker, math.inf)
    assert shrinker.best.dims["B"] == 1 and sum(rows > 1 for rows in tried) <= 1


def test_a_small_case_is_judged_whole(monkeypatch):
    monkeypatch.undo()
    coverage = verdict_of(f"op: x.softmax(-1)\n{ROWS}").coverage
    assert not coverage.large and coverage.checks["reference"] == (7200, 0)


@given(st.data(), st.lists(st.integers(1, 5), min_size=1, max_size=4))
def test_a_slice_takes_puts_and_locates_the_same_elements(data, shape):
    def indices(size):
        listed = st.lists(st.integers(0, size - 1), min_size=1, unique=True)
        return st.none() | listed | st.integers(0, size - 1).map(lambda start: range(start, size))

    part = Slice(tuple(shape), tuple(data.draw(indices(size)) for size in shape))
    whole = torch.arange(math.prod(shape)).view(shape)
    taken = part.take(whole)
    assert taken.reshape(-1).tolist() == [*map(part.outer_position, range(part.elements))]
    assert sorted(taken.reshape(-1).tolist()) == whole[part.spread(taken >= 0)].tolist()
    last = tuple(size - 1 for size in part.sizes)
    assert part.inner(part.outer(last)) == last
    assert replace(part, indices=((),) * len(shape)).inner(last) is None
