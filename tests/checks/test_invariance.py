"""A row, a piece, a sequence or a renumbering gives what the whole call gives."""

import pytest
from helpers import (
    assert_passes,
    assert_script_tells,
    case_of,
    first_failure,
    identities,
    judge_of,
    spec_of,
)

from opfuzz._core.errors import SpecError

ROWS = """
dims: {B: 1..6, N: 1..200}
inputs: {x: {shape: [B, N]}, w: {shape: [N, 3]}}
invariance: {rows: B}
"""
PIECES = """
dims: {T: 1..40, N: 1..3}
inputs: {x: {shape: [T, N], range: -9..9}, h: {shape: [N], range: -9..9}}
invariance: {pieces: {dim: T, state: h}}
"""
PACKED = """
dims: {B: 1..5, T: 1..60}
inputs:
  x: {shape: [T, 2], range: -9..9}
  cu: {shape: [B + 1], dtype: int32, values: offsets, total: T}
  longest: cu.diff().max()
invariance: {packed: cu}
"""
PAGES = """
dims: {B: 1..3, M: 1..4, P: 1..9}
inputs:
  cache: {shape: [P, 4], range: -9..9, grad: false}
  table: {shape: [B, M], dtype: int64, range: 0..P-1}
invariance: {pages: table}
"""
WRITTEN_PAGES = PAGES.replace("grad: false", "grad: false, mutated: output")
IN_PLACE = PIECES.replace("[N], range: -9..9", "[N], range: -9..9, mutated: output, grad: false")
EACH = "torch.cat([s.cumsum(0) for s in x.split(cu.diff().tolist())])"
# The kind, the spec, a wrong op and a right one.
PAIRS = [
    ("rows", ROWS, "(x - x.mean(0)) @ w", "x @ w"),
    ("pieces", PIECES, "(h + x.cumsum(0), x.sum(0))", "(h + x.cumsum(0), h + x.sum(0))"),
    ("pieces", PIECES, "(x.cumsum(0), h + x.sum(0))", "(h + x.cumsum(0), h + x.sum(0))"),
    (
        "pieces",
        IN_PLACE,
        "(h + x.cumsum(0), h.add_(x[0].detach()))[0]",
        "(h + x.cumsum(0), h.add_(x.detach().sum(0)))[0]",
    ),
    ("packed", PACKED, "x.cumsum(0) + cu[0]", EACH),
    ("pages", PAGES, "cache[table[:, :1].add(torch.arange(M)) % P]", "cache[table]"),
    (
        "pages",
        WRITTEN_PAGES,
        "cache.index_fill_(0, table[0] // 2, 1)",
        "cache.index_fill_(0, table[0], 1)",
    ),
]
NO_REFERENCE = "checks: {reference: false, gradient: false}"


@pytest.mark.parametrize("more", ["", NO_REFERENCE])
@pytest.mark.parametrize(("kind", "text", "wrong", "right"), PAIRS)
def test_a_dependence_fails_and_rounding_passes(kind, text, wrong, right, more):
    assert identities(first_failure(f"op: {wrong}{text}{more}")) == [("invariant", kind, "varies")]
    for dtype in ("float32", "bfloat16"):
        coverage = assert_passes(f"op: {right}{text}{more}", dtype, count=20)
        assert f"invariance of {kind}" in coverage.checks


@pytest.mark.parametrize(("kind", "text", "wrong", "right"), PAIRS)
def test_an_exported_script_fails_until_the_fix(kind, text, wrong, right):
    assert_script_tells(text + NO_REFERENCE, wrong, right)


@pytest.mark.parametrize("more", ["", NO_REFERENCE])
def test_another_order_of_a_sum_fails_only_on_request(more):
    op = "op: (x.flip(1) @ w.flip(0) if B > 1 else x @ w)"
    assert_passes(op + ROWS + more)
    exact = ROWS.replace("rows: B", "rows: {dim: B, exact: true}")
    assert identities(first_failure(op + exact + more)) == [("invariant", "rows", "varies")]


@pytest.mark.parametrize(("size", "is_honest"), [(3e38, True), (3.0, False)])
def test_an_infinity_in_one_order_passes_only_where_a_sum_can_overflow(size, is_honest):
    judge = judge_of("op: x @ w + (inf if B == 1 else 0)" + ROWS + NO_REFERENCE)
    case = case_of(dims={"B": 2, "N": 3}, x=[[size, size, -size]] * 2, w=[[0.5] * 3] * 3)
    assert identities(judge(case)) == ([] if is_honest else [("invariant", "rows", "varies")])


def test_a_result_that_has_no_rows_is_reported_as_not_checked():
    assert "invariance of rows" in assert_passes("op: x.sum()" + ROWS, count=10).never_run


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("{rows: b}", "not a dim"),
        ("{rows: true}", "`rows: B`"),
        ("rows", "{rows: B}"),
        ("{rows: B}", "packed: cu_seqlens"),
        ("{pieces: T}", "state: initial_state"),
        ("{packed: []}", "name a tensor"),
        ("{packed: x}", "values: offsets"),
        ("{pages: x}", "0..P-1"),
    ],
)
def test_a_mistake_shows_the_right_form(given, words):
    with pytest.raises(SpecError, match=f"spec.yaml:7: .*{words}"):
        spec_of("op: x" + PACKED.replace("{packed: cu}", given))


def test_a_state_that_does_not_fit_its_input_is_the_specs_mistake():
    with pytest.raises(SpecError, match="does not fit 'h'"):
        first_failure("op: (x + h, h[None])" + PIECES)
