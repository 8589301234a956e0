"""Every key that is accepted takes effect, whichever other key stands beside it."""

import itertools
import random
import re
from dataclasses import replace

import pytest
import torch
import yaml
from helpers import first_failure, shrunk_failure, spec_of, write

from opfuzz._checks.unused.garbage import unused_masks, with_garbage
from opfuzz._config.settings import Judging, Settings
from opfuzz._core.case import same_bits
from opfuzz._core.errors import SpecError
from opfuzz._core.layouts import is_aligned
from opfuzz._core.results import Report, Target
from opfuzz._engine.schedule.plan import plan
from opfuzz._execute.call import wants_gradient
from opfuzz._generate.alignment import require_aligned_rows
from opfuzz._generate.build import build_case, in_domain
from opfuzz._generate.recipe import make_recipe
from opfuzz._load.load import load_spec
from opfuzz._load.schema import TENSOR
from opfuzz._oracle.reference import Reference
from opfuzz._spec.keys import VALUE_KINDS

N = 5


def operands(cases):
    return [case.tensors["t"] for case in cases if "t" in case.tensors]


def values(cases):
    return [operand.values for operand in operands(cases)]


def equals_any(t, *extras):
    """A mask of the entries that are one of `extras`, NaN included."""
    return sum((t.isnan() if v != v else t == v for v in extras), torch.zeros_like(t).bool()).bool()


def without_also(t):
    """Rows in float64, with 0 where `also` has put something."""
    return t.masked_fill(equals_any(t, -7, torch.nan), 0).double()


def rows_differ(t):
    rows = [[value for value in row if value != -7] for row in t.reshape(-1, N).tolist()]
    return all(len(set(row)) == len(row) for row in rows)


def fewest_unmasked(spec, cases):
    is_logits = spec.tensors["t"].values == "logits"
    return min(
        (t.isfinite() if is_logits else without_also(t) != 0).sum(-1).min() for t in values(cases)
    )


def has_near_values(cases):
    pairs = [(c.tensors["t"].values, c.tensors["s"].values) for c in cases if "t" in c.tensors]
    return sum(torch.isin(t.real, s.to(t.real.dtype)).sum() >= 3 for t, s in pairs) > len(pairs) / 4


def fits_s(case):
    return case.shapes.get("t") == case.shapes["s"]


def always(holds):
    return lambda cases: all(map(holds, values(cases)))


def sometimes(holds):
    return lambda cases: any(map(holds, values(cases)))


def always_within(low, high, *extras):
    """Apart from `extras`, and from what `also` or the mask of logits puts in."""
    extras = (-7, torch.nan, -torch.inf, *extras)
    return always(lambda t: (equals_any(t, *extras) | (t.real >= low) & (t.real <= high)).all())


def sorts_s(cases):
    pairs = [(c.tensors["t"].values, c.tensors["s"].values) for c in cases if "t" in c.tensors]
    return all((s.gather(-1, t.long()).diff() >= 0).all() for t, s in pairs)


HOLDS = {
    "logits": sometimes(lambda t: (t == -torch.inf).any()),
    "weights": always(lambda t: (without_also(t) >= 0).all()),
    "probabilities": always(lambda t: ((without_also(t).sum(-1) - 1).abs() < 0.01).all()),
    "popularity": always(lambda t: (without_also(t) >= 0).all()),
    "mask": always(lambda t: equals_any(without_also(t), 0, 1).all()),
    "sorted": always(lambda t: not (t[..., 1:] < t[..., :-1]).any()),
    "cdf": always(lambda t: (t.diff() >= 0).all() and (t[..., -1] == 1).all()),
    "distinct": always(rows_differ),
    "unique": always(lambda t: len(t[t != -7].unique()) == (t != -7).sum()),
    "offsets": always(lambda t: (t.diff() >= 0).all() and not t[..., 0].any()),
    "counts": always(lambda t: len(t.sum(-1).unique()) == 1 and (t >= 0).all()),
    "permutation": always(lambda t: rows_differ(t) and equals_any(t, -7, *range(N)).all()),
    "positive_definite": always(lambda t: torch.equal(t, t.mH)),
    "invertible": always(lambda t: t.isnan().any() or t.cdouble().slogdet().sign.abs().all()),
    "t.tril()": always(lambda t: not t.triu(1).any()),
}
# A key, a value, and what the cases must then show.
SETTINGS = [
    *[("values", kind, holds) for kind, holds in HOLDS.items()],
    ("dtype", "float16", always(lambda t: t.dtype == torch.float16)),
    ("dtype", "int32", always(lambda t: t.dtype == torch.int32)),
    ("dtype", "complex64", always(lambda t: t.dtype == torch.complex64)),
    ("range", "0..900", always_within(0, 900)),
    ("range", "100..900", always_within(100, 900, 0)),
    ("also", [-7], sometimes(lambda t: (t == -7).sum() > 1)),
    ("also", ["nan"], sometimes(lambda t: t.isnan().any())),
    ("unmasked", 3, None),
    ("unmasked", 0, None),
    ("total", 700, always(lambda t: ((t.sum(-1) == 700) | (t[..., -1] == 700)).all())),
    ("lengths", "2..300", always(lambda t: (t.diff() >= 2).all() and (t.diff() <= 300).all())),
    ("block", 2, None),
    ("unused", "s > 500", None),
    ("padding", 3, None),
    ("near", "s", has_near_values),
    ("sorts", "s", sorts_s),
    ("optional", True, lambda cases: 0 < len(operands(cases)) < len(cases)),
    ("broadcast", True, sometimes(lambda t: t.shape != (2, N, N))),
    ("layout", "contiguous", lambda cs: all(o.strides[-1:] in ((1,), ()) for o in operands(cs))),
    ("align", 16, lambda cases: all(is_aligned(operand, 16) for operand in operands(cases))),
    ("grad", False, None),
    ("grad", True, None),
    ("mutated", "output", lambda cases: all(0 not in o.strides for o in operands(cases))),
    ("mutated", "scratch", lambda cases: all(0 not in o.strides for o in operands(cases))),
]
PAIRS = [(a, b) for a, b in itertools.combinations(SETTINGS, 2) if a[0] != b[0]]


def outcome(*settings):
    """The message if these are refused, after checking that each takes effect if not."""
    keys = {key: value for key, value, _ in settings}
    if "unmasked" in keys and "sorts" not in keys:
        keys.setdefault("values", "weights")
    if "sorts" not in keys and keys.keys() & {"total", "lengths"}:
        keys.setdefault("values", "offsets")
    if keys.get("values") in ("offsets", "counts"):
        keys.setdefault("total", 800)
    if keys.get("values") == "unique" and "also" in keys:
        # Only a value from outside the range may repeat.
        keys["range"] = "0..900"
    if "padding" in keys:
        keys.setdefault("unused", "s > 500")
    inputs = {"s": {"shape": [2, N, N], "range": "101..899"}, "t": {"shape": [2, N, N], **keys}}
    rng = random.Random(0)
    try:
        spec = spec_of(yaml.dump({"op": "s", "inputs": inputs}))
        recipes = [make_recipe(spec, "float32", rng.choice) for _ in range(40)]
        require_aligned_rows(spec, "float32", {})
        cases = [build_case(spec, recipe, alone=True) for recipe in recipes]
    except SpecError as error:
        assert re.search(r"spec\.yaml:\d+: inputs\.t", str(error))
        return str(error)
    if spec.warnings:
        return spec.warnings[0]
    assert all(in_domain(spec, case) for case in cases[:10])
    assert all(shows(cases) for _, _, shows in settings if shows)
    assert "unmasked" not in keys or fewest_unmasked(spec, cases) == keys["unmasked"]
    if "block" in keys:
        plain = replace(spec, inputs=spec.inputs | {"t": replace(spec.tensors["t"], block=())})
        others = [build_case(plain, recipe, alone=True) for recipe in recipes]
        assert not all(map(same_bits, values(cases), values(others)))
    if "unused" in keys:
        masks = [(c, unused_masks(spec, c, Reference(spec, c))) for c in cases if fits_s(c)]
        dirty = [with_garbage(spec, c, m).tensors["t"].values[m["t"]] for c, m in masks if m]
        assert dirty and all(
            (t == 3).all() for t in dirty if "padding" in keys and t.dtype != torch.bool
        )
    for case in (case for case in cases if "grad" in keys and "t" in case.tensors):
        assert ("t" in wants_gradient(spec, case)) == keys["grad"]
    return None


def test_the_table_has_every_key_and_kind():
    assert {key for key, _, _ in SETTINGS} == TENSOR.keys() - {"shape"}
    assert HOLDS.keys() >= {*VALUE_KINDS}


@pytest.mark.parametrize(
    ("first", "second"), PAIRS, ids=lambda setting: "{}={}".format(*setting[:2])
)
def test_both_take_effect_or_the_pair_is_refused(first, second):
    message = outcome(first, second)
    if message and (dropped := re.search(r"Drop '(\w+)'", message)):
        rest = [setting for setting in (first, second) if setting[0] != dropped[1]]
        assert len(rest) == 2 or "Drop" not in (outcome(*rest) or "")


@pytest.mark.parametrize(
    "kind", ["distinct", "permutation", "weights", "popularity", "probabilities", "sorted"]
)
def test_also_is_not_refused_beside(kind):
    chosen = ("values", kind), ("also", [-7])
    assert outcome(*(setting for setting in SETTINGS if setting[:2] in chosen)) is None


def test_padding_beside_distinct_slots_finds_the_op_that_forgets_it():
    spec = """
    op: cache.index_put((slot,), k)
    reference: cache.index_put((slot[slot >= 0],), k[slot >= 0])
    dims: {T: 1..8, S: T..64}
    inputs:
      k: {shape: [T], grad: false}
      cache: {shape: [S], grad: false}
      slot: {shape: [T], range: 0..S-1, values: distinct, also: [-1]}
    """
    assert shrunk_failure(spec).best.tensors["slot"].values.tolist() == [-1]
    right = spec.replace("(slot,), k)", "(slot[slot >= 0],), k[slot >= 0])")
    assert not first_failure(right, count=30)


def test_the_advice_for_a_permutation_in_another_range_works():
    text = "op: t\ninputs: {t: {shape: [4], values: permutation, range: 1..4}}"
    with pytest.raises(SpecError, match="Write 'values: distinct'"):
        first_failure(text)
    text = text.replace("permutation", "distinct") + "\ninvariants: out.sum() == 10"
    assert not first_failure(text, count=10)


BASE = "op: x\ninputs: {x: {shape: [4], values: weights}}\n"
SAMPLE = "sample: {weights: x}"
WITHOUT_EFFECT = {
    "reference": f"{BASE}reference: -x\nchecks: {{{SAMPLE}}}",
    "numpy_reference": f"{BASE}numpy_reference: np.sort\nchecks: {{topk: {{of: x}}}}",
    "checks.reference": f"{BASE}checks: {{reference: true, topk: {{of: x}}}}",
    "checks.gradient": f"{BASE}checks: {{gradient: {{order: 2}}, {SAMPLE}}}",
    "checks.gradient.differences": (
        f"{BASE}checks: {{gradient: {{differences: true}}, topk: {{of: x}}}}"
    ),
    "checks.sample.independent": (
        f"{BASE}checks: {{sample: {{weights: x, distribution: false, independent: true}}}}"
    ),
    "checks.sample.distribution": (
        f"{BASE}invariants: out < 4\nchecks: {{sample: {{distribution: true}}}}"
    ),
    "inputs.x.grad": "op: x\ninputs: {x: {shape: [4], grad: true}}\nchecks: {gradient: false}",
    "inputs.y.grad": "op: y\ninputs: {y: {shape: [4], grad: true}}\ndtypes: [int32]",
}


@pytest.mark.parametrize("path", WITHOUT_EFFECT)
def test_a_key_that_another_turns_off_is_pointed_out_and_can_be_dropped(path):
    *outer, key = path.split(".")
    (warning,) = spec_of(WITHOUT_EFFECT[path]).warnings
    assert re.search(rf"yaml:\d: {path}: .* Drop '{key}'", warning)
    entries = document = yaml.safe_load(WITHOUT_EFFECT[path])
    for name in outer:
        entries = entries[name]
    del entries[key]
    assert not spec_of(yaml.dump(document)).warnings


def test_a_tensor_with_no_dim_to_broadcast_is_refused():
    with pytest.raises(SpecError, match="Drop 'broadcast'"):
        spec_of("op: x\ninputs: {x: {shape: [4], values: mask, broadcast: true}}")


def test_a_reference_loss_needs_a_loss():
    with pytest.raises(SpecError, match=r":3: reference_loss: .*Give 'loss'"):
        spec_of(f"{BASE}reference_loss: F.mse_loss")


def test_a_spec_may_turn_off_what_it_inherits(tmp_path):
    write(tmp_path / "base.yaml", f"{BASE}reference: x\nchecks: {{gradient: {{order: 2}}}}")
    child = write(tmp_path / "child.yaml", f"extends: base.yaml\nchecks: {{{SAMPLE}}}")
    assert "gradient" not in load_spec(child).checks
    assert spec_of(f"{BASE}checks: {{{SAMPLE}}}", op="x.multinomial(1)").reference


def test_a_misspelt_dim_of_the_parent_is_pointed_out(tmp_path):
    path, report = write(tmp_path / "a.yaml", "extends: softmax\ndims: {n: 1..8}"), Report(0)
    plan([Target(path)], Settings(Judging(), 0), report)
    assert re.search(r":2: dims\.n: .*Did you mean 'N'", report.notes[0])
    assert not spec_of("extends: softmax\ndims: {Block: 8}\nop: x * Block").warnings
