import contextlib
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from helpers import case_of
from hypothesis import given, settings
from hypothesis import strategies as st

from opfuzz._config.settings import Judging
from opfuzz._core import formats
from opfuzz._core.case import Case, Plant, Skip, UpstreamPlan, as_bytes
from opfuzz._core.errors import CaseError
from opfuzz._core.findings import Finding, Kind
from opfuzz._core.layouts import allowed_layouts, lay_out
from opfuzz._corpus import store
from opfuzz._corpus.record import Record, cases_under, read_record

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1"
RECORD = Record(
    spec="softmax",
    bundled=False,
    spec_folder="specs",
    spec_path="specs/softmax.yaml",
    op="k.py:f",
    dtype="float32",
    finding=Finding("reference", "out", Kind("values"), "wrong", notes=("a note",), rate=0.25),
    cause=("Passes when N <= 3.",),
    reproduced=(3, 3),
    preview={"x": "[1] contiguous  [1.0]"},
    judging=Judging("cpu", strict=True, timeout=2.5),
    environment={"device": "cpu", "torch": "2.13.0"},
)


@st.composite
def operands(draw):
    """Any bits at all, NaN payloads among them."""
    dtype = getattr(torch, draw(st.sampled_from(formats.NAMES)))
    shape = draw(st.lists(st.integers(0, 3), max_size=3))
    size = torch.Size(shape).numel() * dtype.itemsize
    data = torch.tensor(list(draw(st.binary(min_size=size, max_size=size))), dtype=torch.uint8)
    values = data > 127 if dtype == torch.bool else data.view(dtype) if size else data.to(dtype)
    return lay_out(values.view(shape), draw(st.sampled_from(allowed_layouts("any"))))


scalars = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=9),
    lambda inner: st.tuples(inner, inner),
    max_leaves=3,
)


def bits(case):
    def of(value):
        if not hasattr(value, "strides"):
            return repr(value)
        data = as_bytes(value.values).tolist()
        return value.values.dtype, value.shape, value.layout, value.strides, value.offset, data

    tensors = [(key, of(value)) for key, value in (*case.inputs.items(), *case.upstream.items())]
    states = {kind: state.tolist() for kind, state in case.rng_state.items()}
    plain = case.dtype, case.dims, case.upstream_plan, case.seed, case.poison, case.deterministic
    plain += case.skip, case.plant, case.draws
    return tensors, states, plain, list(map(bits, case.earlier)), list(map(bits, case.between))


@given(operands(), operands(), scalars)
def test_a_case_comes_back_bit_for_bit(tmp_path_factory, x, upstream, scalar):
    other = Case("float32", {"N": 1}, {"x": upstream, "s": 1})
    case = Case(
        "bfloat16",
        {"N": 3, "...0": 2},
        {"x": x, "s": scalar},
        {1: upstream},
        UpstreamPlan("wide", "stepped", 2**62),
        seed=7,
        rng_state={"cpu": torch.get_rng_state()},
        skip=Skip("cpu", 12),
        plant=Plant(1, 7, True),
        draws=99,
        poison=0x7B,
        deterministic=True,
        earlier=(other, other),
        between=(other,),
    )
    folder = store.save(tmp_path_factory.mktemp("corpus"), RECORD, case)
    assert bits(store.load(folder)) == bits(case)
    assert read_record(folder) == RECORD


def test_eight_writers_leave_each_case_once_and_whole(tmp_path):
    cases = [case_of(x=[float(n % 5)]) for n in range(80)]
    with ThreadPoolExecutor(8) as pool:
        folders = list(pool.map(lambda case: store.save(tmp_path, RECORD, case), cases))
    assert sorted((tmp_path / "softmax").iterdir()) == sorted(set(folders))
    assert len(set(folders)) == 5
    assert [bits(store.load(folder)) for folder in folders] == list(map(bits, cases))


def test_a_damaged_case_is_neither_overwritten_nor_taken_for_the_new_one(tmp_path):
    case = case_of(x=[1.0])
    first = store.save(tmp_path, RECORD, case)
    (first / "tensors.safetensors").write_bytes(b"")
    second = store.save(tmp_path, RECORD, case)
    assert first != second and bits(store.load(second)) == bits(case)
    assert (first / "tensors.safetensors").read_bytes() == b""


def test_the_same_inputs_for_another_op_are_another_case(tmp_path):
    for op in ("k.py:f", "k.py:g", None):
        store.save(tmp_path, replace(RECORD, op=op), case_of(x=[1.0]))
    assert {read_record(folder).op for folder in cases_under(tmp_path)} == {
        "k.py:f",
        "k.py:g",
        None,
    }


def test_a_case_found_on_the_default_device_is_saved_once(tmp_path):
    record = replace(RECORD, judging=replace(RECORD.judging, device="auto"))
    assert len({store.save(tmp_path, record, case_of(x=[1.0])) for _ in range(2)}) == 1


def test_a_write_that_was_cut_off_is_no_case(tmp_path):
    folder = store.save(tmp_path, RECORD, case_of(x=[1.0]))
    shutil.copytree(folder, folder.with_name(".0a1b"))
    assert list(cases_under(tmp_path)) == [folder]


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("case.json", lambda data: data[:200], "cut short"),
        ("case.json", lambda data: b'{"name": "a package"}', "not written by opfuzz"),
        ("case.json", lambda data: b"[" * 100_000, "not valid JSON"),
        ("case.json", lambda data: data.replace(b'"format": 1', b'"format": 99'), "newer opfuzz"),
        ("case.json", lambda data: data.replace(b'"offset": 0', b'"offset": 9999999999'), "span"),
        ("tensors.safetensors", lambda data: data[:-1], "checksum"),
    ],
)
def test_damage_is_named(tmp_path, name, change, words):
    folder = store.save(tmp_path, RECORD, case_of(x=[1.0]))
    (folder / name).write_bytes(change((folder / name).read_bytes()))
    with pytest.raises(CaseError, match=words):
        store.load(folder)


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


@settings(max_examples=300)
@given(st.data(), st.sampled_from([None, -1, 2**70, 0.5, "", "os", [], [[]], {}, {"float": []}]))
def test_any_edit_gives_a_case_or_a_case_error(tmp_path_factory, data, value):
    folder = tmp_path_factory.getbasetemp() / "edited"
    shutil.copytree(next(cases_under(FORMAT_1)), folder, dirs_exist_ok=True)
    document = json.loads((folder / "case.json").read_text())
    node, key = data.draw(st.sampled_from(list(places(document))))
    node[key] = value
    (folder / "case.json").write_text(json.dumps(document))
    with contextlib.suppress(CaseError):
        assert isinstance(read_record(folder), Record) and isinstance(store.load(folder), Case)


def test_format_1_opens_whole():
    (folder,) = cases_under(FORMAT_1)
    record, case = read_record(folder), store.load(folder)
    assert record == replace(RECORD, finding=replace(RECORD.finding, rate=None))
    x, z = case.tensors["x"], case.tensors["z"]
    assert x.values.view(torch.int16).tolist() == [[0x7FC1, -0x8000], [0x3F80, 1]]
    assert (x.values.dtype, x.strides, x.offset) == (torch.bfloat16, (1, 3), 3)
    assert z.values.tolist() == [1 - 2j]
    assert repr(case.sizes) == "{'N': 2, 'eps': -inf, 'pad': (1, 2.0), 'mode': 'mean'}"
    assert case.upstream[0].values.tolist() == [0.5, 0.5] and case.upstream[0].strides == (0,)
    assert case.rng_state["cpu"].tolist() == [1, 2, 3]
    assert case.earlier[0].tensors["x"].values.tolist() == [4.0] and len(case.between) == 1
    assert (case.seed, case.poison, case.deterministic) == (7, 0x7B, True)
    assert case.parameters["fc.weight"].values.tolist() == [0.25]
