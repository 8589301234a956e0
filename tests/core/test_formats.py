"""The table of number formats agrees with torch, and is the only source of their limits."""

import ast
import math
import re
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import opfuzz
from opfuzz._core import formats


def rows(*families):
    chosen = [row for row in formats.FORMATS if row.family in families]
    return pytest.mark.parametrize("row", chosen, ids=lambda row: row.name)


EVERY_ROW = rows("float", "complex", "integer", "bool")
SPELLINGS = [
    (spelling, row.name)
    for row in formats.FORMATS
    if row.aliases is not None
    for spelling in (row.name, *row.aliases)
]


@rows("float", "complex")
def test_limits_are_those_of_finfo(row):
    info = torch.finfo(row.dtype)
    assert (row.min, row.max, row.tiny) == (info.min, info.max, info.tiny)
    assert row.bits == 8 * row.dtype.to_real().itemsize
    # torch gives half of this format's true spacing, which the next test measures.
    assert row.eps == info.eps or row.name == "float8_e5m2fnuz"


@rows("float")
def test_eps_is_the_step_from_one_to_the_next_value(row):
    one = torch.ones(1).to(row.dtype)
    after = (one.view(getattr(torch, f"int{row.bits}")) + 1).view(row.dtype)
    assert after.double().item() - 1 == row.eps


@rows("float")
def test_subnormal_is_the_smallest_positive_value(row):
    codes = torch.tensor([0, 1], dtype=getattr(torch, f"int{row.bits}"))
    assert min(value for value in codes.view(row.dtype).double().tolist() if value) == row.subnormal


@rows("integer")
def test_limits_are_those_of_iinfo(row):
    info = torch.iinfo(row.dtype)
    assert (row.bits, row.min, row.max) == (info.bits, info.min, info.max)


@EVERY_ROW
def test_a_row_describes_its_dtype(row):
    dtype = row.dtype
    assert str(dtype) == f"torch.{row.name}"
    assert (row.family == "float") == dtype.is_floating_point
    assert (row.family == "complex") == dtype.is_complex
    assert (row.family == "bool") == (dtype == torch.bool)
    assert formats.format_of(dtype).dtype == dtype.to_real()


@rows("float", "integer", "bool")
def test_is_in_numpy(row):
    tensor = torch.empty(1, dtype=row.dtype)
    if row.is_in_numpy:
        assert tensor.numpy().dtype.name == row.name
    else:
        with pytest.raises(TypeError):
            tensor.numpy()


@given(st.sampled_from(formats.FLOATS), st.data())
def test_rounding_stays_within_one_unit_and_the_digits_tell_values_apart(name, data):
    row = formats.format_of(getattr(torch, name))
    value = data.draw(st.floats(row.tiny, row.max))
    rounded = row.round(torch.tensor(value, dtype=torch.float64))
    assert rounded.dtype == torch.float64 and row.round(rounded) == rounded
    assert math.isclose(rounded, value, rel_tol=row.unit)
    printed = float(f"{rounded.item():.{row.digits}g}")
    assert row.round(torch.tensor(printed, dtype=torch.float64)) == rounded


def test_a_complex_value_is_rounded_in_each_part():
    value = torch.tensor(0.1 - 0.3j, dtype=torch.complex128)
    assert formats.format_of(torch.complex64).round(value).item() == value.cfloat().item()


@pytest.mark.parametrize(("spelling", "name"), SPELLINGS)
def test_spellings(spelling, name):
    for text in (spelling, f"torch.{spelling}"):
        assert formats.canonical(text) == formats.canonical(f" {text.upper()} ") == name
        assert re.search(formats.PATTERN, text)
    assert getattr(torch, spelling, getattr(torch, name)) == getattr(torch, name)


@pytest.mark.parametrize("text", ["", "float31", "float8", "uint16", "half float", "torch."])
def test_what_a_spec_cannot_name_is_refused(text):
    assert not re.search(formats.PATTERN, text)
    with pytest.raises(opfuzz.OpfuzzError, match="unknown dtype"):
        formats.canonical(text)


def test_no_source_file_asks_torch_or_numpy_for_limits():
    uses = []
    for path in Path(opfuzz.__file__).parent.rglob("*.py"):
        lines = path.read_text().splitlines()
        for node in ast.walk(ast.parse(path.read_text())):
            name = node.name if isinstance(node, ast.alias) else getattr(node, "attr", None)
            if name in ("finfo", "iinfo"):
                uses.append(f"{path.name}: {lines[node.lineno - 1].strip()}")
    # The `when` of a known failure is given torch's own.
    assert len(uses) == 1 and '"finfo"' in uses[0], uses
