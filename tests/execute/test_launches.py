"""Autotune configs, accesses, orders of programs and grids, judged in this process."""

import math
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from helpers import (
    ROOT,
    assert_passes,
    case_of,
    cases_of,
    first_failure,
    identities,
    judge_of,
    spec_of,
)
from hypothesis import given
from hypothesis import strategies as st

import opfuzz
from opfuzz._config.settings import Judging, Settings
from opfuzz._core.case import ORDERS, Launch
from opfuzz._core.errors import Unsupported
from opfuzz._core.layouts import lay_out
from opfuzz._core.results import Result, Target
from opfuzz._engine.schedule.budget import Budget
from opfuzz._engine.schedule.status import status_of
from opfuzz._execute.guards import _FACTORIES
from opfuzz._generate.build import build_case
from opfuzz._generate.draw import Chunk
from opfuzz._judge.script import scripts
from opfuzz._report.text import result_detail
from opfuzz._shrink.widest import widest_cases
from opfuzz._triton import hooks
from opfuzz._triton.interpreter.programs import Programs

pytest.importorskip("triton")

FILE = ROOT / "tests" / "triton_kernels.py"
ONES = torch.ones(3, 5)


@pytest.fixture(autouse=True)
def interpreting(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    with hooks.removed_afterwards():
        yield


def spec(call, reference="2 * x", more="", dims="{B: 1..4, N: 1..40}"):
    inputs = "inputs: {x: {shape: [B, N], grad: false}}"
    return f"op: {FILE}:{call}\nreference: {reference}\ndims: {dims}\n{inputs}\n{more}"


def line_of(comment):
    lines = FILE.read_text().splitlines()
    return f"{FILE.name}:{next(i for i, s in enumerate(lines, 1) if s.endswith(f'# {comment}'))}"


def verdict_on(text, x=ONES, layout="contiguous", **launch):
    case = case_of(dims=dict(zip("BN", x.shape)), x=lay_out(x, layout))
    return judge_of(text)(replace(case, launch=Launch(**launch)))


def test_as_many_cases_as_configs_cover_them_all():
    coverage = assert_passes(spec("tuned(x, 'wide')"), count=2)
    assert coverage.configs == {"_double": {"BLOCK=8": 1, "BLOCK=16": 1}}


def test_a_fault_of_one_config_names_it_and_is_pinned_to_it():
    verdict = first_failure(spec("tuned"))
    assert verdict.case.launch.configs == {"_double": "BLOCK=4"}
    assert "_double ran with the config BLOCK=4." in verdict.findings[0].notes
    for turn in range(3):
        pinned = replace(verdict.case, launch=replace(verdict.case.launch, turn=turn))
        assert judge_of(spec("tuned"))(pinned).findings


@pytest.mark.parametrize("call", ["tuned(x, 'pruned')", "tuned(x, 'all', 'refuses')"])
def test_a_config_that_is_pruned_or_does_not_compile_is_passed_over(call):
    assert assert_passes(spec(call), count=12).configs["_double"].keys() == {"BLOCK=8", "BLOCK=16"}


@pytest.mark.parametrize(
    ("care", "allocate", "fails_when"),
    [
        ("nothing", "new_zeros", [True]),
        ("reset", "new_zeros", []),
        ("restore", "new_zeros", []),
        ("hook", "new_empty", []),
        # reset_to_zero does nothing once the key is cached.
        ("reset", "new_empty", [False]),
    ],
)
def test_trial_launches_follow_the_autotuners_hooks(care, allocate, fails_when):
    text = spec(f"add_rows_tuned(x, '{care}', '{allocate}')", "x.sum(0)")
    assert [t for t in (False, True) if verdict_on(text, has_trial=t).findings] == fails_when


@pytest.mark.parametrize(("width", "fails"), [(5, False), (2, True)])
def test_a_second_launch_is_tuned_only_if_its_key_is_new(width, fails):
    text = spec(f"add_rows_in_parts(x, {width})", f"x.sum(0) * (1 + (torch.arange(N) < {width}))")
    assert not verdict_on(text).findings
    assert bool(verdict_on(text, has_trial=True).findings) == fails


def test_what_another_configs_trial_leaves_behind_shows():
    assert_passes(spec("total(x, True)", "x.sum()"), count=30)
    configs = first_failure(spec("total(x, False)", "x.sum()")).case.launch.configs
    assert configs == {"_partial_sums trial": "BLOCK=8", "_partial_sums": "BLOCK=16"}


def test_a_key_must_hold_what_pruning_depends_on():
    assert_passes(spec("one_block(x, 'n')"), count=20)
    verdict = first_failure(spec("one_block(x, 'step')"))
    assert verdict.case.launch.configs == {"_double": "BLOCK=8"} and verdict.case.dims["N"] > 8


def test_assert_correct_tries_every_config_and_order():
    from triton_kernels import racing, tuned, tuned_well

    opfuzz.assert_correct(tuned_well, lambda x: 2 * x, [ONES])
    with pytest.raises(AssertionError, match="BLOCK=4"):
        opfuzz.assert_correct(tuned, lambda x: 2 * x, [ONES])
    with pytest.raises(AssertionError, match="Two programs race"):
        opfuzz.assert_correct(racing, lambda x: x.sum(0), [ONES])


@pytest.mark.parametrize(
    ("fault", "verb", "line"), [("loads", "loads x", "load"), ("stores", "stores to out", "store")]
)
def test_a_stray_access_names_its_line_program_and_offset(fault, verb, line):
    (finding,) = verdict_on(spec(f"double(x, '{fault}')")).findings
    assert f"program (2, 0, 0) {verb}[15] at {line_of(f'the {line}')}" in finding.message
    assert finding.kind == f"stray {line}"


def test_a_known_store_out_of_bounds_covers_a_stray_store_and_no_load():
    known = "known: [{reason: old, check: memory, kind: out of bounds}]"
    found = [
        verdict_on(spec(f"double(x, '{f}')", more=known)).findings for f in ("stores", "loads")
    ]
    assert [findings[0].known for findings in found] == ["old", None]


def test_a_load_between_the_rows_of_an_input_is_stray():
    (finding,) = verdict_on(spec("ignoring_strides"), layout="padded rows").findings
    assert "program (1, 0, 0) loads x[5]" in finding.message


def test_an_input_may_be_reached_through_its_address():
    assert not verdict_on(spec("by_its_distance")).findings
    assert not verdict_on(spec("through_a_table(x, 0)")).findings
    assert "loads x[15]" in verdict_on(spec("through_a_table(x, 1)")).findings[0].message


def test_a_block_pointer_pads_with_zeros():
    findings = verdict_on(spec("by_block_pointers")).findings
    # Triton 3.9 has removed them, and then a GPU would refuse the kernel too.
    assert all("removed" in finding.message for finding in findings)


def test_ignoring_stray_loads_hides_neither_stores_nor_their_values():
    lenient = "checks: {memory: {stray_loads: ignore}}"
    assert_passes(spec("double(x, 'loads')", more=lenient), count=10)
    assert verdict_on(spec("double(x, 'stores')", more=lenient)).findings
    assert verdict_on(spec("ignoring_strides", more=lenient), layout="padded rows").findings


def test_a_result_that_depends_on_a_masked_load_names_that_load():
    assert_passes(spec("least", "x.amin(1)"), count=20)
    (finding,) = first_failure(spec("least(x, 'min')", "x.amin(1)")).findings
    assert finding.identity == ("memory", "out", "poison")
    assert line_of("without other") in finding.notes[0] and "In program (" in finding.notes[0]


def test_relying_on_zero_can_be_declared_and_a_wrong_zero_still_fails():
    zero = "checks: {memory: {masked_loads: zero}}"
    assert verdict_on(spec("least(x, 'sum')", "x.sum(1)")).findings
    assert not verdict_on(spec("least(x, 'sum')", "x.sum(1)", zero)).findings
    assert verdict_on(spec("least(x, 'min')", "x.amin(1)", zero)).findings


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("how", ["atomic", "locked", "in turn", "after a barrier"])
def test_atomics_locks_and_waits_raise_no_alarm(how, order):
    x = torch.arange(60.0).view(20, 3)
    verdict = verdict_on(spec(f"add_rows(x, '{how}')", "x.sum(0)"), x, order=order)
    assert not verdict.findings and not verdict.coverage.unjudged


@pytest.mark.parametrize("how", ["plain", "unlocked early"])
def test_a_lost_update_shows_when_programs_interleave(how):
    text = spec(f"add_rows(x, '{how}')", "x.sum(0)")
    assert not verdict_on(text).findings
    first, again = (verdict_on(text, order="interleaved").findings for _ in range(2))
    assert first == again and line_of("the new total") in first[0].notes[-1]


def test_the_determinism_check_sees_the_order_of_atomics():
    more = "checks: {determinism: true}"
    assert identities(first_failure(spec("atomic", "x.sum(0)", more)))[0][0] == "determinism"
    (finding,) = verdict_on(spec("racing", "x.sum(0)", more)).findings
    assert finding.check == "determinism" and "Two programs race" in finding.notes[-1]
    assert_passes(spec("add_rows(x, 'in turn')", "x.sum(0)", more), count=6)


@given(st.tuples(*[st.integers(1, 4)] * 3), st.sampled_from(ORDERS), st.integers(0, 3))
def test_each_program_runs_once_and_keeps_its_id_across_pauses(grid, order, pauses):
    ended = []

    def run():
        own = programs.current
        for _ in range(pauses):
            programs.pause()
        ended.append((own, programs.current))

    (programs := Programs(grid, order, 0, run)).run()
    assert len(set(ended)) == len(ended) == math.prod(grid) and all(a == b for a, b in ended)


def test_an_exception_in_one_program_ends_the_paused_ones():
    def run():
        programs.wait([0], lambda: False)
        raise KeyError(programs.current)

    with pytest.raises(KeyError):
        (programs := Programs((5, 1, 1), "ascending", 0, run)).run()


def test_a_grid_past_cudas_limit_is_reached_by_a_product_of_dims():
    dims = "{B: 1..300, N: 1..300}"
    for op, found in (("cells_on_axis_1", 1), ("cells_on_axis_0", 0)):
        judge = judge_of(spec(op, dims=dims))
        (case,) = widest_cases(judge.spec, next(cases_of(judge.spec)), 65535)
        assert [f.is_about_grid for f in judge(case).findings] == [True] * found


def test_too_many_programs_are_unjudged_and_no_timeout():
    verdict = judge_of(spec("cells_on_axis_0"), timeout=1)(case_of(x=torch.ones(1000, 1000)))
    assert not verdict.findings and verdict.coverage.excuses.keys() == {"too many programs"}
    verdict.coverage.add(assert_passes(spec("double", dims="{B: 4, N: 400}"), count=20))
    results = [
        Result(Target(FILE, None), "float32", cases=n, coverage=verdict.coverage) for n in (2, 21)
    ]
    budget = Budget(Settings(Judging()), spec_of(spec("double")))
    assert [status_of(r, None, budget)[0] for r in results] == ["inconclusive", "passed"]
    assert "1 case too large for the interpreter" in result_detail(results[1])


def test_huge_strides_show_an_offset_that_wraps():
    def verdicts(call):
        judge = judge_of(spec(call))
        recipes = Chunk(judge.spec, "float32", 0, 0, 30, huge=True).recipes()
        return [judge(build_case(judge.spec, recipe)) for recipe in recipes]

    right = verdicts("double")
    assert any(v.case.is_huge for v in right) and not any(v.findings for v in right)
    findings = [finding for v in verdicts("double(x, 'narrow')") for finding in v.findings]
    assert findings and all(finding.kind == "wrapped offset" for finding in findings)
    assert line_of("the load") in findings[0].message and "wrapped" in findings[0].message


def test_a_tensor_descriptor_needs_align():
    text = spec("described", more="layout: last_contiguous\n", dims="{B: 1..8, N: 1..16}")
    assert "aligned" in first_failure(text).findings[0].message
    assert_passes(text + "align: 16", count=30)


def test_an_overridden_allow_tf32_is_reported():
    text = spec("square", "x @ x", dims="{B: 16, N: 16}")
    assert "allow_tf32 overridden" in assert_passes(text, count=4).caveats
    assert not assert_passes(text + "accuracy: tf32", count=30).caveats


@pytest.mark.parametrize("allow", [False, True])
def test_with_tf32_on_a_kernels_own_choice_holds(allow):
    text, x = spec(f"square(x, {allow})", "x @ x", "accuracy: tf32"), torch.ones(16, 16) + 2**-11
    assert (verdict_on(text, x).trial.outcome.outputs["out"][0, 0] == 16) == allow


def test_an_op_that_needs_a_driver_is_skipped():
    with pytest.raises(Unsupported, match="has no driver"):
        verdict_on(spec("asks_the_driver"))


@pytest.mark.parametrize(
    ("wrong", "right", "reference"),
    [
        ("tuned(x, 'all')", "tuned(x, 'wide')", "2 * x"),
        ("double(x, 'loads')", "double(x, '')", "2 * x"),
        ("double(x, 'narrow')", "double(x, '')", "2 * x"),
        ("least(x, 'min')", "least(x, '')", "x.amin(1)"),
        ("add_rows(x, 'plain')", "add_rows(x, 'locked')", "x.sum(0)"),
        ("add_rows_tuned(x, 'nothing')", "add_rows_tuned(x, 'reset')", "x.sum(0)"),
    ],
)
def test_an_exported_script_fails_until_the_kernel_is_right(wrong, right, reference, monkeypatch):
    def run(script):
        # A script may replace torch's factories, and turn deterministic mode on.
        with monkeypatch.context() as restored:
            for owner, name in _FACTORIES:
                restored.setattr(owner, name, getattr(owner, name))
            try:
                exec(script, {"__file__": "script.py"})
            finally:
                torch.use_deterministic_algorithms(False)

    judge = judge_of(spec(wrong, reference))
    recipes = Chunk(judge.spec, "float32", 0, 0, 100, huge="narrow" in wrong).recipes()
    verdict = next(v for r in recipes if (v := judge(build_case(judge.spec, r))).findings)
    script = scripts(judge, verdict.case, verdict.findings[0], Path.cwd())[0]
    assert 'os.environ["TRITON_F32_DEFAULT"] = "ieee"' in script
    with pytest.raises(AssertionError):
        run(script)
    assert wrong in script
    run(script.replace(wrong, right))


def test_a_launch_shows_the_blocks_of_all_its_configs():
    assert verdict_on(spec("tuned(x, 'wide')")).trial.outcome.launches.blocks == {8, 16}
