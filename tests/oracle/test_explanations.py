"""A failure says what explains it, and a known failure covers its cause alone."""

import numpy as np
import pytest
import torch
from helpers import case_of, judge_of, rows_spec

import opfuzz
from opfuzz._core.errors import JudgeError, SpecError
from opfuzz._oracle import recorder, rounding

FORWARD = "checks: {gradient: false}\n"
HALF_SUM = "torch.from_numpy(np.cumsum(x.numpy(), -1)[:, -1])"


def randn(*shape, dtype=torch.float32):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def complaint(op, reference, *inputs):
    with pytest.raises(AssertionError) as raised:
        opfuzz.assert_correct(lambda *xs: op(*(x.detach() for x in xs)), reference, list(inputs))
    return str(raised.value)


def cut(x):
    return (x.view(torch.int32) & ~0x1FFF).view(torch.float32)


def in_blocks(a, b):
    total = torch.zeros(len(a), b.shape[1], dtype=a.dtype)
    for left, right in zip(a.split(32, 1), b.split(32)):
        total += (left.float() @ right.float()).to(a.dtype)
    return total


def total(x):
    return x.sum(-1)


def state(x, carried=lambda h: h):
    h = torch.zeros_like(x[0])
    for row in x:
        h = carried(0.99 * h + row)
    return h


MATRICES = randn(32, 256), randn(256, 33)
VARIANTS = [
    ("TF32 operands", lambda a, b: cut(a) @ cut(b), torch.matmul, MATRICES),
    (
        "bfloat16 operands",
        lambda a, b: a.bfloat16().float() @ b.bfloat16().float(),
        torch.matmul,
        MATRICES,
    ),
    ("accumulation in bfloat16", in_blocks, torch.matmul, [m.bfloat16() for m in MATRICES]),
    (
        "accumulation in float16",
        lambda x: torch.from_numpy(np.cumsum(x.numpy(), -1)[:, -1]),
        total,
        [randn(4, 999, dtype=torch.float16)],
    ),
    (
        "accumulation in float16",
        lambda x: state(x, lambda h: h.half().float()),
        state,
        [randn(9, 5)],
    ),
    (
        "a one-pass variance",
        lambda x: x.square().mean(-1) - x.mean(-1).square(),
        lambda x: x.var(-1, correction=0),
        [randn(4, 64) + 1000],
    ),
]


@pytest.mark.parametrize(("words", "op", "reference", "inputs"), VARIANTS)
def test_a_variant_that_gives_the_result_is_named(words, op, reference, inputs):
    assert f"matches {words}" in complaint(op, reference, *inputs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_dropped_term_matches_no_variant(dtype):
    assert "matches" not in complaint(lambda x: total(x[:, 1:]), total, randn(4, 999, dtype=dtype))
    a, b = (matrix.to(dtype) for matrix in MATRICES)
    assert "matches" not in complaint(lambda a, b: a[:, 1:] @ b[1:], torch.matmul, a, b)


def test_an_honest_error_stands_beside_the_ops():
    text = complaint(lambda x: x / 3 + 0.25, lambda x: x / 3, torch.ones(1))
    honest = abs(float(np.float32(1 / 3)) - 1 / 3)
    assert "The error there is 0.25." in text and f"float32 have an error of {honest:.2g}." in text


@pytest.mark.parametrize(
    ("op", "x", "severity"),
    [
        ("x.exp() - 1", 1e-6, "imprecise"),
        ("x.expm1() + 1e-5", 1e-6, "wrong"),
        ("x.expm1() * 1.01", 2.0, "wrong"),
        ("x.expm1() / 0", 1e-6, "wrong"),
    ],
)
def test_a_few_roundings_of_the_larger_values_are_imprecise(op, x, severity):
    (finding,) = judge_of(rows_spec(op, "x.expm1()", FORWARD))(case_of(x=[[x]])).findings
    assert finding.severity == severity


def test_an_imprecise_value_hides_no_wrong_gradient():
    judge = judge_of(rows_spec("x.exp() - 1 + (x - x.detach())", "x.expm1()"))
    found = {f.check: f.severity for f in judge(case_of(x=[[1e-6]])).findings}
    assert found == {"reference": "imprecise", "gradient": "wrong"}


def known_verdict(op, x, cause="half_accumulation"):
    known = f"known: [{{reason: It adds in half., check: reference, cause: {cause}}}]"
    return judge_of(rows_spec(op, "x.sum(-1)", FORWARD + known))(case_of("float16", x=x))


@pytest.mark.parametrize("x", [torch.full((1, 9999), 0.1), randn(64, 99), [[4e4, 1.0] * 2]])
def test_a_known_cause_covers_its_errors(x):
    found = known_verdict(HALF_SUM, torch.as_tensor(x).half()).findings
    assert all(finding.known for finding in found)


def test_a_known_cause_hides_no_other_fault():
    x = randn(64, 99).half()
    assert known_verdict(HALF_SUM, x).findings[0].known == "It adds in half."
    assert known_verdict(HALF_SUM, x, "tf32").findings[0].known is None
    assert known_verdict(HALF_SUM.replace("-1])", "-2])"), x[:, :8]).findings[0].known is None


def test_an_unknown_cause_is_refused():
    with pytest.raises(SpecError, match="half_accumulation"):
        known_verdict(HALF_SUM, [[1.0]], "half_acumulation")


@pytest.mark.parametrize(
    ("owner", "method"), [(rounding.Rounding, "of_result"), (recorder.Recorder, "_end")]
)
def test_an_error_inside_the_judge_is_reported_as_ours(monkeypatch, owner, method):
    def broken(*args):
        raise RuntimeError("a slip")

    monkeypatch.setattr(owner, method, broken)
    with pytest.raises(JudgeError, match=r"a slip.*bug in opfuzz"):
        judge_of(rows_spec("x.exp() * 2", "x.exp()"))(case_of(x=[[1.0]]))


def test_another_epsilon_is_no_one_pass_variance():
    def norm(x, eps=1e-5):
        return torch.nn.functional.layer_norm(x, [64], eps=eps)

    assert "matches" not in complaint(lambda x: norm(x, 1e-3), norm, randn(4, 64) + 30)


def test_a_variance_may_be_reshaped_on_its_way():
    def spread(x):
        return (x - x.mean(-1, keepdim=True)).view(2, -1).square().view(-1, 8).sum(-1)

    assert "elements wrong" in complaint(lambda x: spread(x) * 1.01, spread, randn(4, 64) + 300)


def test_one_element_that_agrees_with_a_variant_names_none():
    def op(a, b):
        out, narrow = a @ b, cut(a) @ cut(b)
        worst = (out - narrow).abs().argmax()
        out.view(-1)[worst] = narrow.view(-1)[worst]
        return out

    assert "matches" not in complaint(op, torch.matmul, *MATRICES)
