import itertools
import math
import pickle

import pytest
import torch
from helpers import case_of, cases_of, rows_spec, shrunk_failure, spec_of
from hypothesis import given, settings
from hypothesis import strategies as st

from opfuzz._config.settings import Judging, Settings
from opfuzz._core.coverage import Coverage
from opfuzz._core.findings import Finding, Kind
from opfuzz._core.results import Target
from opfuzz._engine.jobs import shrink
from opfuzz._engine.messages import Hit, Shrink
from opfuzz._engine.sandbox.host import LocalHost
from opfuzz._engine.sandbox.requests import Answer
from opfuzz._engine.sandbox.sandbox import Sandbox
from opfuzz._generate.build import build_case, in_domain
from opfuzz._generate.draw import Chunk
from opfuzz._shrink.shrinker import Shrinker
from opfuzz._shrink.stages import shrink_case, shrink_recipe

FINDING = Finding("reference", "out", Kind("values"), "wrong")
ROWS = spec_of("op: x\ndims: {B: 1..16, N: 1..2000}\ninputs: {x: {shape: [B, N]}}")


def shrinker_for(spec, fails, case):
    def test(candidate):
        assert in_domain(spec, candidate)
        return (candidate, FINDING) if fails(candidate) else None

    return Shrinker(spec, case, FINDING, test)


def shrunk(spec, fails):
    """The largest of a few failing cases, shrunk."""
    spec = spec_of(spec) if isinstance(spec, str) else spec
    failing = itertools.islice(filter(fails, cases_of(spec, count=2000)), 4)
    case = max(failing, key=lambda case: case.elements)
    shrinker = shrinker_for(spec, fails, case)
    assert shrink_case(shrinker, math.inf)
    return shrinker.best


def x_of(case):
    return case.tensors["x"].values


def test_a_row_maximum_that_reads_40_columns_shrinks_to_41():
    shrinker = shrunk_failure(rows_spec("KERNELS:reads_40_columns"))
    assert x_of(shrinker.best).tolist() == [[0.0] * 40 + [1.0]]


@settings(max_examples=10)
@given(st.integers(1, 700), st.integers(1, 9))
def test_limits_on_sizes_are_found_exactly(columns, rows):
    case = shrunk(ROWS, lambda case: case.dims["N"] >= columns and case.dims["B"] >= rows)
    assert torch.equal(x_of(case), torch.zeros(rows, columns))
    assert case.tensors["x"].layout == "contiguous"


def test_the_one_value_that_matters_is_kept_and_rounded():
    assert x_of(shrunk(ROWS, lambda case: (x_of(case) > 88.7).any())).tolist() == [[100.0]]


def test_a_layout_that_matters_is_kept():
    case = shrunk(ROWS, lambda case: case.tensors["x"].strides[1] > 1 and case.dims["N"] > 1)
    x = case.tensors["x"]
    # A transposed tensor has such a stride only with a second row.
    assert list(x.shape) == [2 if x.layout == "transposed" else 1, 2] and x.strides[1] > 1


def test_equal_dims_shrink_together():
    assert shrunk(ROWS, lambda case: case.dims["B"] == case.dims["N"] > 2).shapes == {"x": [3, 3]}


def test_free_dims_are_flattened():
    case = shrunk("op: x\ninputs: {x: {shape: [...]}}", lambda case: case.elements > 12)
    assert case.shapes == {"x": [13]}


def test_indices_scalars_and_derived_dims_follow_a_cut():
    spec = """
        op: x
        dims: {V: 1..500, M: 1..500, W: 2 * V}
        inputs:
          x: {shape: [W], range: 2.5..9.0}
          index: {shape: [M], dtype: int64, range: 0..V-1}
          k: 1..M
    """
    case = shrunk(
        spec, lambda case: case.inputs["k"] > 2 and case.tensors["index"].values.max() > 4
    )
    assert case.sizes == {"V": 6, "M": 3, "W": 12, "k": 3}
    assert x_of(case).tolist() == [2.5] * 12


@pytest.mark.parametrize(("kind", "masked"), [("logits", -math.inf), ("weights", 0.0)])
def test_a_masked_row_keeps_one_entry_that_is_not(kind, masked):
    spec = f"op: x\ndims: {{B: 1..9, N: 1..99}}\ninputs: {{x: {{shape: [B, N], values: {kind}}}}}"
    case = shrunk(spec, lambda case: (x_of(case)[:, 0] == masked).any())
    assert x_of(case).tolist() == [[masked, 0.0 if kind == "logits" else 1.0]]


def test_hypothesis_alone_makes_the_recipe_smaller():
    chunk, index, case = next(
        (chunk, index, case)
        for chunk in (Chunk(ROWS, "float32", seed, 1, 100) for seed in range(20))
        for index, recipe in enumerate(chunk.recipes())
        if (case := build_case(ROWS, recipe)).elements > 10_000
    )
    shrinker = shrinker_for(ROWS, lambda case: case.dims["N"] > 40, case)
    shrink_recipe(shrinker, chunk, index, math.inf)
    assert shrinker.best.elements < 100


def test_when_time_is_up_the_best_so_far_stands():
    case = next(case for case in cases_of(ROWS) if case.elements > 99)
    shrinker = shrinker_for(ROWS, lambda case: True, case)
    assert not shrink_case(shrinker, deadline=0)
    assert shrinker.best is case


@pytest.mark.parametrize("quick", [3, 9, 20])
def test_where_quick_verdicts_mislead_shrinking_ends_at_the_real_limit(tmp_path, quick):
    class Misleading(Sandbox):
        def judge(self, case, limits=None, pace="full"):
            least = quick if pace == "quick" else 20
            return Answer((FINDING,) * (case.dims["N"] >= least), Coverage(), b"", case)

    recipes = Chunk(ROWS, "float32", 0, 0, 100).recipes()
    index = next(i for i, recipe in enumerate(recipes) if dict(recipe.sizes)["N"] > 99)
    hit = Hit(FINDING, 0, 100, index, pickle.dumps([recipes[index]]), pickle.dumps(None))
    settings = Settings(Judging("cpu"), 0, corpus=tmp_path)
    job = Shrink(Target(ROWS.path), settings, "float32", hit, {"device": "cpu"}, ())
    failure = shrink.run(Misleading(ROWS, settings.judging, LocalHost()), job)
    assert (failure.shapes, failure.reproduced) == ({"x": [1, 20]}, (3, 3))


@pytest.mark.parametrize(
    ("size", "blocks", "fails", "least"),
    [
        (2000, (200,), lambda n: n > 200 and not n % 200, 400),
        (1793, (), lambda n: n % 256 == 1 and (n - 1) & (n - 2), 769),
    ],
)
def test_a_size_shrinks_from_one_edge_of_a_block_to_another(size, blocks, fails, least):
    case = case_of(dims={"B": 1, "N": size}, x=torch.ones(1, size))
    shrinker = shrinker_for(ROWS, lambda case: fails(case.dims["N"]), case)
    shrinker.blocks = blocks
    assert shrink_case(shrinker, math.inf)
    assert shrinker.best.dims["N"] == least
