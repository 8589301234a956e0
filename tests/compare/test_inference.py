"""What is inferred from a reference and its examples."""

import itertools
import math
import string

import pytest
import torch
import torch.nn.functional as F
from helpers import cases_of, write
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn, rand, randn, tensor

from opfuzz import OpfuzzError
from opfuzz._compare.examples import inspected
from opfuzz._compare.infer import infer
from opfuzz._compare.pair import infer_pair
from opfuzz._compare.problem import problem_of
from opfuzz._core.pairs import Pair, Scope
from opfuzz._load.load import load_spec
from opfuzz._spec.writing import yaml_text


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def inferred(reference, *examples, init=None, scope=Scope()):  # noqa: B008
    return infer(problem_of(reference, list(examples), init), scope, ())


def shapes(reference, *examples):
    inputs = inferred(reference, *examples).keys["inputs"].values()
    return [entry["shape"] if isinstance(entry, dict) else entry for entry in inputs]


def last_entry(reference, *examples):
    entry = [*inferred(reference, *examples).keys["inputs"].values()][-1]
    return {key: value for key, value in entry.items() if key not in ("shape", "dtype")}


@settings(max_examples=15)
@given(st.lists(st.permutations("abcd").map(lambda p: p[:3]), min_size=2, max_size=2), st.data())
def test_a_cubic_example_gives_one_dim_for_each_index_of_an_einsum(operands, data):
    rank, size = data.draw(st.integers(1, 3)), data.draw(st.sampled_from([2, 5, 8]))
    operands = ["".join(operand[:rank]) for operand in operands]
    equation = f"{','.join(operands)}->"
    found = shapes(lambda x, y: torch.einsum(equation, x, y), *[randn([size] * rank)] * 2)
    pairs = set(zip("".join(operands), found[0] + found[1]))
    assert len(pairs) == len(dict(pairs)) == len({dim for _, dim in pairs})
    assert all(dim in string.ascii_uppercase for _, dim in pairs)


def grouped_attention(q, k):
    return q @ k.repeat_interleave(q.shape[0] // k.shape[0], 0).mT


@pytest.mark.parametrize(
    ("reference", "examples", "expected"),
    [
        (
            lambda x: torch.complex(x[:, ::2], x[:, 1::2]).angle() + x.view(len(x), -1, 2)[..., 0],
            [(4, 8)],
            [["M", "2 * N"]],
        ),
        (lambda x, y: x.flatten(1) + y, [(5, 3, 4), (5, 12)], [["M", "N", "K"], ["M", "N * K"]]),
        (lambda x, y: x + y.diff(), [(6,), (7,)], [["M"], ["M + 1"]]),
        (grouped_attention, [(6, 4, 5), (2, 7, 5)], [["M * N", "K", "L"], ["M", "P", "L"]]),
        # A batch of 1 is a size, and any other 1 is part of the op.
        (lambda x, w: x * w, [(1, 6), (6,)], [["M", "N"], ["N"]]),
        (lambda x, mean: x - mean, [(4, 6), (4, 1)], [["M", "N"], ["M", 1]]),
        (lambda x, y: x + y, [(1, 6), (1, 6)], [[1, "M"], [1, "M"]]),
        # The reference would ignore a third column, but a kernel need not expect one.
        (lambda x: x[:, 0] * x[:, 1], [(5, 2)], [["M", 2]]),
    ],
)
def test_ties(reference, examples, expected):
    assert shapes(reference, *map(randn, examples)) == expected


def test_a_scalar_is_a_size_only_if_it_is_tied_or_ignored():
    assert shapes(lambda x, n: x.view(len(x), n), randn(4, 6), 6) == [["M", "N"], "N"]
    assert shapes(lambda x, n: x + 1, randn(4, 6), 6) == [["M", "N"], "N"]
    keys = inferred(lambda x, k: x.topk(k).values, randn(4, 9), 4).keys
    assert keys["inputs"]["k"] == 4 and keys["dims"]["N"].startswith("4..")


def by_segment(x, offsets):
    return torch.stack([x[a:b].sum(0) for a, b in itertools.pairwise(offsets)])


def paged(cache, table, lens):
    rows = cache[table].flatten(1)
    return torch.stack([row[:n].sum() for row, n in zip(rows, lens)])


@pytest.mark.parametrize(
    ("reference", "examples", "expected"),
    [
        (F.cross_entropy, [(8, 8), [1, 0, 3, 3, 2, 7, 0, 1]], {"range": "0..N - 1"}),
        (F.cross_entropy, [(3, 5), [1, -100, 3]], {"range": "0..N - 1", "also": [-100]}),
        (lambda t, i: t[i], [(9, 4), [1, 0, 3]], {"range": "0..M - 1"}),
        (
            lambda x, i: x.index_copy(0, i, x[i] * 2),
            [(9, 4), [1, 0, 3]],
            {"range": "0..M - 1", "values": "distinct"},
        ),
        (by_segment, [(9, 4), [0, 2, 9]], {"values": "offsets", "total": "M"}),
        (
            lambda x, c: torch.stack([p.sum(0) for p in x.split(c.tolist())]),
            [(9, 4), [2, 3, 4]],
            {"values": "counts", "total": "M"},
        ),
        (
            lambda x, c: torch.stack([p.mean(0) for p in x.split(c.tolist())]),
            [(9, 4), [2, 3, 4]],
            {"values": "counts", "total": "M", "range": "1..M"},
        ),
        (
            lambda x, lens: x * (torch.arange(x.shape[1]) < lens[:, None]),
            [(3, 8), [2, 7, 5]],
            {"range": "0..N"},
        ),
        (paged, [(9, 4), [[1, 5], [8, 2], [0, 3]], [2, 7, 6]], {"range": "0..N * L"}),
        (
            lambda x, m: x.masked_fill(~m, -math.inf).softmax(-1),
            [(1, 3), [[True, False, True]]],
            {"values": "mask"},
        ),
        (lambda x, m: x * m, [(1, 3), [[True, False, True]]], {}),
        (lambda x, shift: x + shift, [(3,), [-5, 2, 70]], {"range": "-5..70"}),
    ],
)
def test_integers(reference, examples, expected):
    given = [randn(e) if isinstance(e, tuple) else tensor(e) for e in examples]
    assert last_entry(reference, *given) == expected


def test_a_longest_length_follows_its_offsets():
    examples = randn(9, 4), tensor([0, 2, 9]), 7
    keys = inferred(lambda x, cu, max_len: by_segment(x, cu), *examples).keys
    assert keys["inputs"]["max_len"] == "cu.diff().max()"


@pytest.mark.parametrize(
    ("reference", "make", "expected"),
    [
        (torch.relu, lambda x: x, {"also": ["nan", "inf", "-inf"]}),
        (torch.log, lambda x: x, {"range": "0..inf", "also": ["nan", "inf"]}),
        (torch.acos, lambda x: x, {"range": "-1..1", "also": ["nan"]}),
        (lambda x0: F.binary_cross_entropy(x0, x0), lambda x: x, {"range": "0..1"}),
        (torch.exp, torch.log, {"range": "-inf..0", "also": ["nan", "-inf"]}),
        (torch.square, lambda x: x.softmax(-1), {"values": "probabilities"}),
        (torch.square, torch.triu, {"values": "x0.triu()"}),
        (torch.square, torch.round, {"values": "(x0 > 0) * 1.0"}),
        (torch.linalg.cholesky, lambda x: x @ x.T, {"values": "positive_definite"}),
        (torch.linalg.inv, lambda x: x, {"values": "invertible"}),
    ],
)
def test_floats(reference, make, expected):
    assert last_entry(reference, make(rand(6, 6))) == expected


def test_dtypes_and_writes_are_those_of_the_reference():
    def reference(x, mean, var):
        return F.batch_norm(x.float(), mean, var, training=True)

    keys = inferred(reference, randn(5, 3).half(), randn(3), rand(3)).keys
    assert keys["dtypes"] == ["float16"] and keys["output"] == [{"dtype": "float32"}]
    mutated = [entry.get("mutated") for entry in keys["inputs"].values()]
    assert mutated == [None, "output", "output"]


class Block(nn.Module):
    def __init__(self, channels, width, kernel_size, groups, scale):
        super().__init__()
        self.conv = nn.ConvTranspose1d(channels, width, kernel_size)
        self.norm, self.scale = nn.GroupNorm(groups, width), scale

    def forward(self, x):
        return self.norm(self.conv(x)) * self.scale


def test_terabytes_are_scaled_down_with_the_constructors_arguments():
    def get_inputs():
        return [rand(2**14, 2**14, 2**14, device="cuda").cuda().softmax(-1)]

    examples, stand_ins = inspected(get_inputs)
    problem = problem_of(Block, examples, [2**14, 2**15, 3, 64, 10], stand_ins)
    found = infer(problem, Scope(), ())
    assert found.arguments == ["channels", "groups * K", "3", "groups", "10"]
    assert found.keys["inputs"] == {
        "x": {"shape": ["M", "channels", "N"], "values": "probabilities"}
    }
    assert found.keys["example"] == "too large" and "scaled down" in found.notes[0]


def test_fixed_shapes_keep_the_examples():
    keys = inferred(torch.mm, randn(4, 4), randn(4, 9), scope=Scope(is_fixed=True)).keys
    assert keys["dims"] == keys["example"] == {"M": 4, "N": 4, "K": 9}


@pytest.mark.parametrize(
    ("examples", "message"),
    [
        ([randn(3, 4), randn(3, 4)], r"rejects the example inputs \(x0 \[3, 4\], x1 \[3, 4\]\)"),
        ([1, 2], "no tensor among"),
        ([randn(2, 2), object()], "x1 holds a object"),
    ],
)
def test_bad_examples(examples, message):
    with pytest.raises(OpfuzzError, match=message):
        inferred(torch.mm, *examples)


def test_the_reference_is_defined_on_the_cases_of_a_written_spec(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = """
    import torch
    def loss(out, lambda_, /, *, target, how):
        return torch.nn.functional.nll_loss((out * lambda_).log(), target, reduction=how)
    def get_inputs():
        return dict(how="sum", target=torch.tensor([0, 3, 1, 1]), lambda_=2.5, out=torch.rand(4, 4))
    """
    write(tmp_path / "ref.py", source)
    found = infer_pair(Pair("ref.py:loss", "ref.py:loss"), (), tmp_path)
    spec = load_spec(write(tmp_path / "spec.yaml", yaml_text(found.keys, found.notes)))
    cases = list(cases_of(spec, count=40))
    for case in cases:
        values = {name: operand.values for name, operand in case.tensors.items()}
        assert values["out_"].isnan().any() or not spec.reference(case.sizes | values).isnan()
    assert sum(case.dims == spec.example for case in cases) >= 10
    assert any(case.dims["M"] != case.dims["N"] for case in cases)
