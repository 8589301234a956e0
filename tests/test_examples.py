"""The examples give the answers that their README states."""

import itertools
import math
from dataclasses import replace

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
    opfuzz,
    shrunk_failure,
)

from opfuzz._load.load import load_spec
from opfuzz._shrink.describe import describe

EXAMPLES = ROOT / "examples"
NEED_MORE = ("triton_kernels", "cuda_kernel", "liger", "fla")
RIGHT = [
    path
    for path in sorted(EXAMPLES.glob("*/*.yaml"))
    if not path.stem.startswith(("bad_", "catalogue")) and path.parent.name not in NEED_MORE
]


def example(name, op=None):
    path = EXAMPLES / f"{name}.yaml"
    (code,) = path.parent.glob("*.py")
    return load_spec(path, op and f"{code}:{op}")


@pytest.mark.parametrize("path", RIGHT, ids=lambda path: path.stem)
def test_the_right_op_passes(path):
    spec = load_spec(path)
    for dtype in spec.dtypes:
        if any(dtype in entry.dtypes for entry in spec.known):
            assert identities(first_failure(spec, dtype, count=40)) == []
        else:
            assert_passes(spec, dtype, count=16)


def test_the_table_is_a_staircase_whose_backward_agrees():
    notes = assert_passes(example("table_logsigmoid/against_itself"), count=20).notes
    assert any("staircase" in note and "backward agrees" in note for note in notes)


@pytest.mark.parametrize("name", ["logsigmoid", "zero_backward_against_itself"])
def test_an_all_zero_backward_fails(name, tmp_path):
    spec = example("table_logsigmoid/logsigmoid", "ZeroBackward")
    if name != "logsigmoid":
        text = (EXAMPLES / "table_logsigmoid/against_itself.yaml").read_text()
        spec = text.replace("table.py:Fixed", f"{EXAMPLES}/table_logsigmoid/table.py:ZeroBackward")
    kind = "values" if name == "logsigmoid" else "slope"
    assert identities(first_failure(spec, count=10)) == [("gradient", "x", kind)]


@pytest.mark.parametrize(
    ("dtype", "x", "found"),
    [
        ("float32", 0.5, {"dtype"}),
        ("float32", math.inf, {"dtype", "nonfinite"}),
        ("float32", math.nan, {"IndexError"}),
        ("float16", 5.0, {"IndexError"}),
    ],
)
def test_the_tables_real_bugs_are_told_apart(dtype, x, found):
    findings = judge_of(example("table_logsigmoid/logsigmoid", "Table"))(
        case_of(dtype, x=[x])
    ).findings
    assert {f.subject if f.check == "exception" else f.kind for f in findings} == found


def test_a_loss_that_ignores_its_upstream_gradient_is_found():
    finding, *_ = first_failure(example("whole_model/bad_loss")).findings
    assert finding.patterns == ("The backward ignores the upstream gradient.",)


@pytest.mark.slow
def test_a_modules_case_is_shrunk_and_replays(tmp_path):
    specs = EXAMPLES / "whole_model"
    ran = opfuzz(
        tmp_path, "run", specs / "bad_loss.yaml", "--fail-fast", "--seed", 1, "--shrink-time", 200
    )
    assert "The backward ignores the upstream gradient." in ran.failure("bad_loss")["notes"]
    assert "head.weight" in ran.out
    assert opfuzz(tmp_path, "replay", "corpus", "--specs", specs).statuses == ["failing"]


def test_the_one_wrong_parameter_is_named():
    verdict = first_failure(example("whole_model/bad_layer"))
    assert identities(verdict) == [("gradient", "head.bias", "slope")]


def test_the_unshifted_cost_volume_shrinks_to_width_2():
    spec = example("ports/cost_volume", "cost_volume_unshifted")
    case = shrunk_failure(replace(spec, checks={"reference": spec.checks["reference"]})).best
    assert case.sizes == {"C": 1, "H": 1, "W": 2, "disparities": 2}
    assert sorted(case.tensors["b"].values.flatten().abs().tolist()) == [0, 1]


def test_a_detached_input_is_named():
    (finding,) = first_failure(example("ports/cost_volume", "cost_volume_detached")).findings
    assert finding.message.startswith("No gradient reaches b.")


def test_a_complex_convolution_of_2304_terms_passes():
    generator = torch.Generator().manual_seed(0)
    x, kernel = (torch.randn(n, 256, 3, 3, dtype=torch.cfloat, generator=generator) for n in (1, 4))
    assert not judge_of(example("ports/complex_conv"))(
        case_of("complex64", x=x, kernel=kernel)
    ).findings


def test_another_channel_order_is_called_a_permutation():
    shrinker = shrunk_failure(example("ports/neighbours", "neighbours_channel_by_channel"))
    assert shrinker.best.dims["D"] == 2
    assert "The right values, in the wrong places." in describe(shrinker)


@pytest.mark.parametrize(
    ("name", "op", "check"),
    [
        ("complex_conv", "complex_conv_conjugated", "reference"),
        ("top_then_gather", "top_then_gather_sorted_apart", "topk"),
        ("reverse_rows", "reverse_rows_through_floats", "reference"),
        ("reverse_rows", "reverse_rows_stacked", "exception"),
        ("reverse_rows", "reverse_rows_traced", "reference"),
    ],
)
def test_the_wrong_port_fails(name, op, check):
    spec = example(f"ports/{name}", op)
    assert first_failure(spec, spec.dtypes[0]).findings[0].check == check


def test_both_faults_of_the_negative_sampler_get_a_real_seed():
    judge, notes = (
        judge_of(example("negative_sampling/negatives", "negatives_normalised_first")),
        {},
    )
    cases = itertools.takewhile(lambda _: len(notes) < 2, cases_of(judge.spec, count=400))
    for case in (case for case in cases if case.inputs["count"] < 64):
        notes |= {f.kind: f.notes[0] for f in judge(case).findings}
    assert notes.keys() == {"range", "masked"}
    assert all(note.startswith("It has a real seed") for note in notes.values())


@pytest.mark.parametrize(
    ("op", "kinds"), [("negatives", []), ("negatives_in_float32", ["frequency"])]
)
@pytest.mark.slow
def test_a_float32_cdf_starves_a_large_catalogue(op, kinds):
    popularity = torch.arange(1.0, 10**7 + 1) ** -1.0
    case = case_of(dims={"Items": 10**7}, popularity=popularity, count=10**6)
    findings = judge_of(example("negative_sampling/catalogue", op))(case).findings
    assert [finding.kind for finding in findings] == kinds


def test_a_mean_in_place_of_the_sum_is_called_a_constant_factor():
    shrinker = shrunk_failure(example("negative_sampling/bpr", "bpr_mean"))
    assert any("constant factor of 1/" in line for line in describe(shrinker))


def test_negatives_as_rows_must_be_rejected():
    (finding,) = first_failure(example("negative_sampling/bpr", "bpr_unchecked")).findings
    assert finding.check == "contract"


def test_a_logit_of_zero_lets_an_action_repeat():
    verdict = first_failure(example("masked_actions/rollout", "rollout_masking_with_zero"))
    assert identities(verdict) == [("sample", "out", "repeat")]


def test_a_softmax_in_float16_draws_a_masked_action():
    logits = torch.full((1, 50), -math.inf).index_fill(1, torch.tensor(49), 0.0).half()
    case = replace(case_of("float16", {"B": 1, "N": 50}, logits=logits), seed=99406)
    assert identities(judge_of(example("masked_actions/act"))(case)) == []
    (finding,) = judge_of(example("masked_actions/act", "act_in_dtype"))(case).findings
    assert "out[0, 0] = 16, which is masked" in finding.message
