import subprocess
import sys

import pytest
import torch
from helpers import ROWS, case_of, cases_of, spec_of, write
from hypothesis import given
from hypothesis import strategies as st

from opfuzz._core import formats
from opfuzz._core.case import as_bytes
from opfuzz._core.layouts import allowed_layouts, lay_out
from opfuzz._core.preview import values_text
from opfuzz._execute.guards import Guarded
from opfuzz._generate.build import build_case, in_domain
from opfuzz._generate.draw import Chunk
from opfuzz._generate.recipe import make_recipe

WIDE = [name for name in formats.FLOATS if name not in formats.FLOAT8]
DOMAINS = spec_of("""
    op: a
    dims: {B: 0..5, N: 1..70, K: 1..N}
    inputs:
      a: {shape: [B, N], range: -3.0..1e4, also: [inf]}
      logits: {shape: [B, N], values: logits}
      weights: {shape: [B, N], values: weights, layout: last_contiguous}
      edges: {shape: [N], values: sorted}
      near: {shape: [B, K], near: edges}
      index: {shape: [K], dtype: int32, range: 0..N-1, also: [-100], layout: contiguous}
      p: 0.25..0.5
""")


@given(st.randoms(), st.sampled_from(WIDE))
def test_cases_keep_what_the_spec_promises(random, dtype):
    case = build_case(DOMAINS, make_recipe(DOMAINS, dtype, random.choice))
    a, logits, weights, edges, near, index = (o.values.double() for o in case.tensors.values())
    assert in_domain(DOMAINS, case)
    assert ((a >= -3) & ((a <= 1e4) | (a == torch.inf))).all()
    assert logits.isfinite().any(-1).all() and (logits < torch.inf).all()
    totals = weights.sum(-1).to(getattr(torch, dtype))
    assert (weights >= 0).all() and (totals > 0).all() and totals.isfinite().all()
    assert (edges.diff() >= 0).all() and near.isfinite().all()
    assert (((index >= 0) & (index < case.dims["N"])) | (index == -100)).all()
    assert case.tensors["weights"].strides[-1] == case.tensors["index"].strides[0] == 1
    assert 0.25 <= case.inputs["p"] <= 0.5


KINDS = spec_of("""
    op: cdf
    dims: {B: 1..5, N: 1..700, K: 1..N}
    inputs:
      cdf: {shape: [B, N], values: cdf}
      probabilities: {shape: [B, N], values: probabilities, unmasked: K}
      popularity: {shape: [B, N], values: popularity}
      mask: {shape: [B, N], values: mask, unmasked: K}
      keys: {shape: [B, N]}
      sorter: {shape: [B, N], sorts: keys}
""")


@given(st.randoms(), st.sampled_from(WIDE))
def test_the_kinds_for_samplers_keep_what_they_promise(random, dtype):
    case = build_case(KINDS, make_recipe(KINDS, dtype, random.choice))
    cdf, probabilities, popularity, mask, keys, sorter = (o.values for o in case.tensors.values())
    assert in_domain(KINDS, case)
    assert (cdf.diff() >= 0).all() and (cdf >= 0).all() and (cdf[:, -1] == 1).all()
    assert ((probabilities.double().sum(-1) - 1).abs() < 0.01).all()
    assert ((probabilities > 0).sum(-1) >= case.dims["K"]).all() and (probabilities >= 0).all()
    assert (popularity >= 0).all() and popularity.any(-1).all()
    assert mask.dtype == torch.bool and (mask.sum(-1) >= case.dims["K"]).all()
    assert torch.equal(keys.gather(-1, sorter), keys.sort(-1).values)


@given(st.lists(st.integers(0, 4), max_size=4), st.sampled_from(allowed_layouts("any")))
def test_the_op_gets_the_values_strides_and_offset_of_the_case(shape, layout):
    operand = lay_out(torch.arange(float(torch.Size(shape).numel())).view(shape), layout)
    guarded = Guarded(operand, torch.device("cpu"), 0xFF)
    tensor = guarded.tensor
    assert torch.equal(tensor, operand.values)
    assert (tensor.stride(), tensor.storage_offset()) == (operand.strides, operand.offset)
    assert guarded.changed_elements() == (0, 0)


@pytest.mark.parametrize("dtype", formats.NAMES)
def test_every_dtype_is_generated(dtype):
    tensors = [case.tensors["x"].values for case in cases_of(spec_of(f"op: x\n{ROWS}"), dtype, 40)]
    assert {tensor.dtype for tensor in tensors} == {getattr(torch, dtype)}
    assert max(len(as_bytes(tensor).unique()) for tensor in tensors) > 1


def test_the_default_budget_visits_the_places_where_kernels_break():
    spec = spec_of("op: x\ndims: {B: 0..64, N: 1..4096}\ninputs: {x: {shape: [B, N]}}")
    cases = list(cases_of(spec, "float16", 400))
    widths = {case.dims["N"] for case in cases}
    assert {1, 4096} <= widths and {0, 1, 64} <= {case.dims["B"] for case in cases}
    for offset in (-1, 0, 1):
        assert len(widths & {2**power + offset for power in range(4, 12)}) >= 3
    assert any(case.dims["B"] == case.dims["N"] > 1 for case in cases)
    assert len({case.tensors["x"].layout for case in cases}) >= 12
    rows = [case.tensors["x"].values.double() for case in cases if case.elements > 8]
    for name, holds in {
        "constant": lambda x: x.min() == x.max() != 0,
        "one sign": lambda x: x.max() < 0,
        "subnormal": lambda x: 0 < x.abs().max() < 3e-4,
        "near max": lambda x: x.abs().max() > 4e4,
        "offset": lambda x: 0 < x.std() < x.mean().abs() / 50,
        "zeros": lambda x: (x == 0).any() and (x != 0).any(),
    }.items():
        assert any(map(holds, rows)), name


def test_seeded_cases_do_not_depend_on_what_is_imported(tmp_path):
    write(tmp_path / "s.yaml", f"op: x\n{ROWS}")
    constants = [*range(100, 400), *(bytes([n]) * length for n in (7, 9) for length in range(99))]
    write(tmp_path / "constants.py", "\n".join(f"C{i} = {c!r}" for i, c in enumerate(constants)))
    code = """if True:
        import pathlib
        from opfuzz._generate.draw import Chunk
        from opfuzz._load.load import load_spec
        spec = load_spec(pathlib.Path("s.yaml"))
        draw = lambda seed: [Chunk(spec, "float32", seed, n, 100).recipes() for n in range(8)]
        before = draw(5)
        import constants
        print(before == draw(5), before == draw(6))
    """
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path) == b"True False\n"


@given(st.sampled_from(formats.NAMES), st.lists(st.integers(0, 3), max_size=3), st.booleans())
def test_any_tensor_has_a_preview(dtype, shape, is_expanded):
    one = torch.ones((), dtype=getattr(torch, dtype))
    text = values_text(one.expand(shape) if is_expanded else one.repeat(shape))
    assert ("1" in text.replace("x3", "") or "True" in text) == (0 not in shape)


def test_the_examples_of_a_chunk_are_no_near_copies():
    spec = spec_of(
        "op: x\ndims: {A: [1, 2], B: [1, 2], C: [1, 2]}\ninputs: {x: {shape: [A, B, C]}}"
    )
    for number in range(1, 4):
        assert len({r.sizes for r in Chunk(spec, "float32", 0, number, 100).recipes()}) == 8


@given(st.integers(1, 999), st.data())
def test_a_change_to_any_one_value_changes_the_fingerprint(size, data):
    x = torch.zeros(size)
    other = x.index_fill(0, torch.tensor(data.draw(st.integers(0, size - 1))), -0.0)
    fingerprints = [case_of(x=values).fingerprint() for values in (x, x.clone(), other)]
    assert fingerprints[0] == fingerprints[1] != fingerprints[2]


def test_indices_come_in_runs_and_in_broken_runs():
    spec = spec_of("op: i\ninputs: {i: {shape: [20], dtype: int64, range: 0..999}}")
    rows = [case.tensors["i"].values for case in cases_of(spec, count=200)]
    runs = [row for row in rows if (row.sort().values.diff() == 1).all()]
    assert {bool((row.diff() == 1).all()) for row in runs} == {True, False}
