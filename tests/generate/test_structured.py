"""Offsets, counts, tables, lists, and inputs that depend on the values of earlier ones."""

import pytest
import torch
from helpers import assert_passes, cases_of, first_failure, opfuzz, shrunk_failure, spec_of, write
from hypothesis import given
from hypothesis import strategies as st

from opfuzz import assert_correct
from opfuzz._core.errors import SpecError
from opfuzz._generate.build import in_domain, repaired
from opfuzz._shrink.resize import resized

PACKED = """
dims: {B: 1..8, T: 1..300}
inputs:
  x: {shape: [T]}
  cu: {shape: [B + 1], dtype: int32, values: offsets, total: T}
"""
COUNTED = PACKED.replace("[B + 1]", "[B]").replace("offsets", "counts")
FROM_LENGTHS = """
dims: {B: 1..6}
inputs:
  lens: {shape: [B], dtype: int32, range: 1..50}
  cu: {shape: [B + 1], dtype: int32, values: "F.pad(lens.cumsum(0), (1, 0))"}
  x: {shape: ["cu[-1]", 2]}
  longest: lens.max()
  k: 1..lens.min()
  at: {shape: [3], dtype: int64, range: "0..x.shape[0] - 1"}
"""
SPECS = [
    PACKED,
    COUNTED,
    FROM_LENGTHS,
    PACKED.replace("total: T", "total: T, lengths: 1..64"),
    COUNTED.replace("total: T", "total: T, range: 2..T"),
    PACKED.replace("[B + 1]", "[2, B + 1]"),
    """
dims: {B: 0..6}
inputs:
  cu: {shape: [B + 1], values: offsets, lengths: 0..70}
  x: {shape: ["cu[-1]"]}
""",
    """
dims: {B: 1..4, M: 1..5, P: 2..40}
inputs:
  table: {shape: [B, M], dtype: int32, values: unique, range: 1..P-1, also: [-1]}
""",
]


def values_of(text, name, count=300):
    cases = cases_of(spec_of("op: B" + text), count=count)
    return [(case.dims, case.tensors[name].values) for case in cases]


@pytest.mark.parametrize("text", SPECS)
def test_every_case_is_in_the_domain(text):
    spec = spec_of("op: B" + text)
    assert all(in_domain(spec, case) for case in cases_of(spec))


@given(st.sampled_from([PACKED, COUNTED, FROM_LENGTHS]), st.integers(0, 3), st.data())
def test_a_cut_case_keeps_its_structure(text, seed, data):
    spec = spec_of("op: B" + text)
    case = data.draw(st.sampled_from(list(cases_of(spec, count=10, seed=seed))))
    name = data.draw(st.sampled_from(list(case.dims)))
    size = data.draw(st.integers(1, case.dims[name]))
    cut = resized(spec, case, {name: size}, data.draw(st.none() | st.integers(0, size)))
    assert cut.dims[name] == size and in_domain(spec, repaired(spec, cut))


@pytest.mark.parametrize("text", [PACKED, COUNTED])
def test_segments_add_up_and_take_the_lengths_that_break_kernels(text):
    found = [(d, v.diff() if text is PACKED else v) for d, v in values_of(text, "cu")]
    assert all(lens.sum() == dims["T"] and lens.min() >= 0 for dims, lens in found)
    several = [(dims, lens.tolist()) for dims, lens in found if dims["B"] > 2 and dims["T"] > 20]
    assert {0, 1, 15, 16, 17, 31, 32, 33, 63, 64, 65} <= {n for _, lens in several for n in lens}
    assert any(dims["T"] in lens for dims, lens in several)
    assert any(lens[0] == 0 for _, lens in several) and any(lens[-1] == 0 for _, lens in several)


def test_lengths_can_forbid_empty_segments():
    lengths = torch.cat([cu.diff() for _, cu in values_of(SPECS[3], "cu")])
    assert (lengths.min(), lengths.max()) == (1, 64)


def test_a_unique_table_shares_no_page_and_is_padded():
    tables = [table for _, table in values_of(SPECS[-1], "table")]
    assert all(len(t[t > 0].unique()) == (t != -1).sum() for t in tables)
    assert any((table == -1).sum() > 1 for table in tables)


def test_sizes_and_scalars_follow_earlier_values():
    for case in cases_of(spec_of("op: B" + FROM_LENGTHS)):
        lens = case.tensors["lens"].values
        assert case.shapes["x"] == [lens.sum(), 2] and case.inputs["longest"] == lens.max()
        assert 1 <= case.inputs["k"] <= lens.min() and case.tensors["at"].values.max() < lens.sum()


@pytest.mark.parametrize(
    ("text", "lens"), [(PACKED, "cu.diff()"), (COUNTED, "cu"), (FROM_LENGTHS, "lens")]
)
def test_shrinking_ends_at_the_fewest_and_shortest_sequences(text, lens):
    op = f"op: x + float(({lens}[1:] > 16).any())\nreference: x\nchecks: {{gradient: false}}"
    case = shrunk_failure(op + text).best
    tensors = {name: operand.values for name, operand in case.tensors.items()}
    assert eval(lens, tensors).tolist() == [int(text is FROM_LENGTHS), 17]


def test_the_commands_take_inputs_that_depend_on_each_other(tmp_path):
    path, rest = tmp_path / "specs" / "ragged.yaml", "\nreference: x * longest" + FROM_LENGTHS
    write(path, "op: x * min(longest, 32) + (B > 4)" + rest)
    ran = opfuzz(tmp_path, "run", "specs", "--dtype", "fp32", "--cases", 40, "--seed", 1)
    assert ran.failure("ragged")["shapes"]["x"] in ([33, 2], [5, 2])
    write(path, "op: x * longest" + rest)
    assert opfuzz(tmp_path, "replay", "corpus").statuses == ["fixed"]
    assert opfuzz(tmp_path, "audit", "specs", "--dtype", "fp32").code == 0


def test_a_custom_kind_may_put_nan_where_earlier_inputs_say():
    text = """
dims: {B: 1..4, S: 1..20}
inputs:
  lens: {shape: [B], dtype: int32, range: 1..S}
  x: {shape: [B, S], values: "x.masked_fill(torch.arange(S) >= lens[:, None], nan)"}
"""
    for case in cases_of(spec_of("op: B" + text)):
        lens, x = (operand.values for operand in case.tensors.values())
        assert torch.equal(x.isfinite().sum(-1), lens.long())


LISTS = "\ndims: {N: 1..8}\ninputs: {xs: [{shape: [N]}, {shape: [2], optional: true}], dim: 0}"


@pytest.mark.parametrize("op", ["torch.cat", "torch.cat(xs)", "'lambda xs, d: torch.cat(xs, d)'"])
def test_a_list_of_tensors_reaches_the_op_as_a_list(op):
    assert_passes(f"op: {op}\nreference: torch.hstack(xs)" + LISTS, count=20)


def test_each_member_of_a_list_has_its_gradient_checked():
    op = "op: torch.cat([xs[0], *(2 * x - x.detach() for x in xs[1:])])\nreference: torch.cat"
    assert first_failure(op + LISTS).findings[0].place == ("gradient", "xs__1")


def test_assert_correct_takes_inputs_that_depend_on_each_other():
    inputs = {"lens": {"shape": ["B"], "dtype": "int64"}, "x": {"shape": ["lens.sum()"]}}
    spec = {"dims": {"B": "1..4"}, "inputs": inputs, "reference": "x * 2"}
    given = [torch.tensor([2, 3]), torch.ones(5)]
    assert_correct(lambda lens, x: x + x, spec, given)
    with pytest.raises(AssertionError):
        assert_correct(lambda lens, x: x + 2, spec, given)


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ("cu: {shape: [3], values: offsets, total: 9, lengths: 1..4}", "2 lengths of at most 4"),
        ("n: {shape: [B], values: counts, total: 0, range: 1..9}", "cannot add up to 0"),
        ("cu: {shape: [B + 1], values: offsets}", "total: T"),
        ("cu: {shape: [B + 1], total: 4}", "values: offsets"),
        ("n: {shape: [B], values: counts, total: 4, lengths: 1..2}", "take 'range'"),
        ("x: {shape: [B], block: [32, 32]}", "does not divide"),
        ("x: {shape: [B], block: 0}", "block: 32"),
        ("x: {shape: [B], padding: -1}", "with 'unused'"),
        ("x: {shape: [n.sum()]}, n: {shape: [B], dtype: int32}", "Move 'n' above"),
        ("m: n.max(), n: {shape: [B], dtype: int32}", "Move 'n' above"),
        ("x: {shape: [B], values: x * n}, n: {shape: [B]}", "Move 'n' above"),
        ("n: {shape: [m], dtype: int32}, m: 1..3, x: {shape: [n.sum()]}", "Move 'm' above"),
        ("n: {shape: [B], optional: true}, x: {shape: [n.sum()]}", "Drop 'optional'"),
        ("xs: [{shape: [B]}, 3]", "list of tensors"),
    ],
)
def test_a_malformed_structure_is_refused_with_its_line(inputs, words):
    with pytest.raises(SpecError, match=f"spec.yaml:3: .*{words}"):
        spec_of(f"op: B\ndims: {{B: 1..4}}\ninputs: {{{inputs}}}")


def test_a_dim_cannot_use_an_input():
    with pytest.raises(SpecError, match=r'shape: \["n.sum\(\)", 64\]'):
        spec_of("op: T\ndims: {T: n.sum()}\ninputs: {n: {shape: [2], dtype: int32}}")
