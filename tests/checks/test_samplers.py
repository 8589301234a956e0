"""The `sample` check: validity, distribution and planted draws."""

import itertools
import math
import time
from dataclasses import replace

import pytest
import torch
from helpers import assert_passes, case_of, first_failure, identities, judge_of, shrunk_failure

from opfuzz._core.errors import SpecError
from opfuzz._execute import seeds

WEIGHTS = """
op: %s
dims: {B: 1..64, N: 1..12}
inputs: {p: {shape: [B, N], values: weights}}
checks: {sample: {weights: p}}
"""
DISTINCT = """
op: %s
dims: {B: 1..64, N: 2..12}
inputs: {p: {shape: [B, N], values: weights, unmasked: k, range: 0.01..100}, k: 2..N}
checks: {sample: {weights: p, replacement: false}}
"""
MASKED = """
op: %s
dims: {B: 1..64, N: 1..12}
inputs: {x: {shape: [B, N], range: -9..9}, legal: {shape: [B, N], values: mask}}
checks: {sample: {logits: x, mask: legal}}
"""
FILTERED = """
op: %s
dims: {B: 1..64, N: 1..12}
inputs: {x: {shape: [B, N], values: logits}, k: 1..N, share: 0.05..1.0}
checks: {sample: {logits: x, %s}}
"""
FOLLOWS = """
op: %s
dims: {N: 1..999}
inputs: {x: {shape: [N], range: 0.5..4}}
checks: {sample: {follows: "scipy.stats.%s"}}
"""
SEEDED = WEIGHTS.replace("weights}}", "weights}, seed: 0..2**31 - 1}") % "SAMPLERS:with_a_seed"
BY_INVARIANT = "op: %s\ninputs: {x: {shape: [4]}}\ninvariants: [out < 1]\nchecks: {sample: true}"

FAULTS = {
    "masked": WEIGHTS % "torch.randint(N, (B,))",
    "range": WEIGHTS % "torch.full((B, 2), N)",
    "range, negative": WEIGHTS % "torch.full((B,), -1)",
    "dtype": WEIGHTS % "p[:, 0]",
    "shape": WEIGHTS % "torch.zeros(B + 1, dtype=torch.long)",
    "repeat": DISTINCT % "p.multinomial(k, True)",
    "frequency, always the likeliest": WEIGHTS % "p.argmax(-1) + 0 * torch.randint(2, ())",
    "frequency, starved": WEIGHTS % "SAMPLERS:starves_the_rare",
    "frequency, order of drawing": DISTINCT % "p.multinomial(k).flip(-1)",
    "independence": WEIGHTS % "SAMPLERS:shares_a_draw",
    "seed": WEIGHTS % "SAMPLERS:ignores_the_seed",
    "masked, by a mask": MASKED % "(x - 9 * ~legal).softmax(-1).multinomial(1)",
    "filtered, top-k": FILTERED % ("SAMPLERS:top_k(x, min(k + 1, N))", "top_k: k"),
    "filtered, top-p": FILTERED % ("SAMPLERS:top_p(x, share + 0.1)", "top_p: share"),
    "frequency, top-p": FILTERED % ("SAMPLERS:top_p(x, share * 0.8)", "top_p: share"),
    "support": FOLLOWS % ("torch.rand(N) * x * 1.01", "uniform(0, x)"),
    "frequency, scale": FOLLOWS % ("torch.randn(N) * x * 1.1", "norm(0, x)"),
    "frequency, tails": FOLLOWS % ("torch.randn(N).clamp(-2.5, 2.5)", "norm()"),
    "frequency, discrete": FOLLOWS % ("torch.poisson(x * 1.1)", "poisson(x)"),
    "independence, blocks": FOLLOWS % ("torch.randn(64).repeat(16)[:N]", "norm()"),
}
CORRECT = {
    "inverse CDF": WEIGHTS % "SAMPLERS:by_cdf",
    "NumPy": WEIGHTS % "SAMPLERS:with_numpy",
    "one buffer": (WEIGHTS % "SAMPLERS:reuses_its_buffer").replace("p}}", "p}, memory: false}"),
    "many": WEIGHTS % "p.double().multinomial(7, True)",
    "seed": SEEDED.replace("weights: p", "weights: p, seed: seed"),
    "distinct": DISTINCT % "p.float().multinomial(k)",
    "a set": (DISTINCT % "p.float().multinomial(k).sort().values").replace(
        "false", "false, ordered: false"
    ),
    "mask": MASKED % "x.masked_fill(~legal, -inf).softmax(-1).multinomial(1)",
    "top-k": FILTERED % ("SAMPLERS:top_k(x, k)", "top_k: k"),
    "top-p": FILTERED % ("SAMPLERS:top_p(x, share)", "top_p: share"),
    "normal": FOLLOWS % ("torch.randn_like(x) * x", "norm(0, x)"),
    "Poisson": FOLLOWS % ("torch.poisson(x.float())", "poisson(x)"),
    "invariant": BY_INVARIANT % "torch.rand(4)",
}


@pytest.fixture
def stopped_clock(monkeypatch):
    """Planting has a time limit of milliseconds, which a busy machine would use up."""
    monkeypatch.setattr(time, "monotonic", lambda: 0.0)


@pytest.mark.parametrize("name", FAULTS)
def test_a_faulty_sampler_is_found_and_named(name):
    assert identities(first_failure(FAULTS[name])) == [("sample", "out", name.partition(",")[0])]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_sampler_passes(name, dtype):
    coverage = assert_passes(CORRECT[name], dtype, count=12)
    assert coverage.draw_counts.calls >= 4 * 12
    assert ("distribution" in coverage.checks) == (name != "invariant")


def test_a_bias_of_2_percent_in_one_of_ten_categories_is_found():
    case = case_of(dims={"B": 4096, "N": 10}, p=torch.ones(4096, 10))
    judge = judge_of(WEIGHTS % "SAMPLERS:favours_the_fourth")
    # No one case has the draws to show it.
    verdicts = (judge(replace(case, seed=seed)) for seed in range(100))
    assert identities(next(v for v in verdicts if v.findings)) == [("sample", "out", "frequency")]


def test_weights_that_overflow_inside_the_op_count_only_if_strict():
    spec, case = (
        WEIGHTS % "p.multinomial(1)",
        case_of(dims={"B": 512, "N": 2}, p=[[1e38] * 2] * 512),
    )
    assert identities(judge_of(spec)(case)) == []
    assert identities(judge_of(spec, strict=True)(case)) == [("sample", "out", "frequency")]


def test_a_slow_sampler_gets_its_distribution_tested_or_the_report_says_why_not(monkeypatch):
    # Each look at the clock takes 5 ms.
    monkeypatch.setattr(time, "monotonic", itertools.count(0, 0.005).__next__)
    judge = judge_of(WEIGHTS % "SAMPLERS:shares_a_draw")
    case = case_of(dims={"B": 2, "N": 2}, p=[[1.0, 1.0]] * 2)
    assert "so slow" in judge(replace(case, seed=2)).coverage.never_run["distribution"]
    assert identities(judge(replace(case, seed=16))) == [("sample", "out", "independence")]


def test_an_entry_that_underflows_is_not_masked():
    spec = FILTERED % ("x.softmax(-1).multinomial(2)", "replacement: false")
    case = case_of(dims={"B": 1, "N": 3}, x=[[0.0, -200.0, -300.0]], k=1, share=1.0)
    assert identities(judge_of(spec)(case)) == []


def test_any_of_the_entries_that_tie_at_the_cut_off_may_be_kept():
    case = case_of(dims={"B": 1, "N": 4}, x=[[1.0, 0.0, 0.0, -1.0]], k=2, share=1.0)

    def kinds(kept):
        op = f"(x.softmax(-1) * torch.tensor({kept})).multinomial(1)"
        return [finding.kind for finding in judge_of(FILTERED % (op, "top_k: k"))(case).findings]

    assert kinds([1, 1, 0, 0]) == kinds([1, 0, 1, 0]) == kinds([1, 1, 1, 0]) == []
    assert kinds([1, 1, 1, 1]) == ["filtered"]


def test_an_op_that_hides_its_seed_among_the_inputs_is_not_said_to_be_biased():
    verdict = judge_of(SEEDED)(case_of(dims={"B": 1, "N": 2}, p=[[1.0, 1.0]], seed=3))
    assert not verdict.findings and "If seed is a seed" in verdict.coverage.not_run["distribution"]


@pytest.mark.parametrize("source", ["torch", "python", "numpy"])
def test_the_case_holds_the_state_in_which_the_first_call_fails(source):
    judge = judge_of(WEIGHTS % f"SAMPLERS:rarely_picks_the_first(p, {source!r})")
    found = judge(case_of(dims={"B": 1, "N": 2}, p=[[0.0, 1.0]]))
    again = judge(found.case)
    assert identities(found) == identities(again) == [("sample", "out", "masked")]
    assert again.coverage.draw_counts.calls == 1


@pytest.mark.parametrize("op", ["searches_to_the_left", "races_in_half"])
def test_a_planted_failure_gets_a_seed_that_fails_without_opfuzz(op, stopped_clock):
    judge = judge_of(WEIGHTS % f"SAMPLERS:{op}")
    verdict = judge(case_of(dims={"B": 1, "N": 2}, p=[[0.0, 1.0]]))
    statements = seeds.statements(verdict.case.seed, verdict.case.skip)
    assert verdict.findings[0].notes == (f"It has a real seed. Just before the call: {statements}",)
    exec(statements)
    assert judge.spec.op({"p": torch.tensor([[0.0, 1.0]])}).tolist() == [0]


def test_without_a_real_seed_the_finding_says_so_and_the_plant_is_kept(stopped_clock):
    judge = judge_of(WEIGHTS % "SAMPLERS:needs_two_steps_to_fail")
    verdict = judge(case_of(dims={"B": 1, "N": 2}, p=[[0.0, 1.0]]))
    assert verdict.findings[0].notes[0].startswith("No real seed was found. 0.0 was planted")
    assert verdict.case.plant and identities(judge(verdict.case)) == identities(verdict)


def test_an_op_that_draws_inside_a_kernel_cannot_be_planted():
    verdict = judge_of(WEIGHTS % "p.multinomial(1)")(case_of(dims={"B": 1, "N": 1}, p=[[1.0]]))
    assert "inside torch's multinomial" in verdict.coverage.never_run["planting"]


def test_an_invariant_meets_planted_values_too():
    verdict = first_failure(BY_INVARIANT % "torch.rand(4) + 2**-24", count=5)
    assert identities(verdict) == [("invariant", "out < 1", "false")]
    assert "It has a real seed" in verdict.findings[0].notes[0]


def test_shrinking_finds_a_seed_for_the_smaller_shape():
    shrinker = shrunk_failure(WEIGHTS.replace("1..64", "1..4") % "SAMPLERS:searches_to_the_left")
    assert shrinker.best.tensors["p"].values.tolist() == [[0.0, 1.0]]
    assert shrinker.best.skip and not shrinker.best.plant


def test_philox_gives_its_published_first_block():
    words = seeds.philox((torch.zeros(1, dtype=torch.int64), 0, 0, 0), (0, 0))
    assert [int(word) for word in words] == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (WEIGHTS.replace(", values: weights", "") % "p.multinomial(1)", "values: weights"),
        (MASKED.replace("values: mask", "dtype: bool") % "x.argmax(-1)", "all masked"),
        (FOLLOWS % ("x", "norm(0, -x)"), "valid parameters"),
        (FOLLOWS % ("x", "norm"), "with its parameters"),
        (WEIGHTS.replace("weights: p", "weights: p, logits: p") % "p", "just one of"),
        (WEIGHTS.replace("weights: p", "weights: p, rate: 2") % "p", "between 0 and 1"),
        (WEIGHTS.replace("{weights: p}", "true") % "p", "or invariants"),
    ],
)
def test_bad_input_is_the_specs_error(spec, words):
    with pytest.raises(SpecError, match=words):
        first_failure(spec)


def test_a_row_that_has_run_out_of_entries_is_unjudged():
    spec = FILTERED % ("x.softmax(-1).multinomial(2)", "replacement: false")
    verdict = judge_of(spec)(case_of(dims={"B": 1, "N": 2}, x=[[0.0, -math.inf]], k=1, share=1.0))
    assert not verdict.findings and 2 * verdict.coverage.unjudged >= verdict.coverage.elements
