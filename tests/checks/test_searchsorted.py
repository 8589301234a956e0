"""The `searchsorted` check agrees with NumPy on what is right, in each form of the op."""

import math

import numpy as np
import pytest
import torch
from helpers import case_of, first_failure, identities, judge_of
from hypothesis import given
from hypothesis import strategies as st

from opfuzz._core.errors import SpecError

GIVEN = judge_of("""
    op: answer.clone()
    inputs: {s: {shape: [1]}, v: {shape: [1]}, right: false, answer: {shape: [1], dtype: int64}}
    checks: {searchsorted: {sequence: s, values: v, right: right}}
""")
AWKWARD = st.sampled_from([0.0, -0.0, 1.0, 1 + 2**-23, 1e-45, -1.0, math.inf, -math.inf, math.nan])
SEARCH = "torch.searchsorted(sequence, values, right=right)"

FAULTS = [
    ("searchsorted", SEARCH.replace("right=right", "right=not right"), "values"),
    (
        "searchsorted",
        SEARCH.replace("sequence, values", "sequence.half(), values.half()"),
        "values",
    ),
    ("searchsorted", f"{SEARCH}.clamp(max=max(N - 1, 0))", "values"),
    ("searchsorted", f"{SEARCH}[None]", "shape"),
    ("searchsorted_sorter", SEARCH, "values"),
    ("searchsorted_batched", "torch.searchsorted(sequence, values, side=side)", "dtype"),
    ("searchsorted_scalar", "torch.searchsorted(sequence, value)", "values"),
    ("bucketize", "torch.bucketize(x, boundaries, out_int32=out_int32)", "values"),
]


@given(st.lists(AWKWARD, max_size=6), AWKWARD, st.booleans())
def test_just_numpys_index_passes(entries, value, right):
    sequence = np.sort(np.array(entries, dtype=np.float32))
    truth = np.searchsorted(sequence, np.float32(value), "right" if right else "left")
    for index in range(-1, len(entries) + 2):
        case = case_of(s=sequence.tolist(), v=[value], right=right, answer=torch.tensor([index]))
        assert (not GIVEN(case).findings) == (index == truth)


@pytest.mark.parametrize(("parent", "op", "kind"), FAULTS)
def test_a_fault_is_found_in_each_form(parent, op, kind):
    found = identities(first_failure(f"extends: {parent}\nop: {op}"))
    assert ("searchsorted", "out", kind) in found


def test_mixed_dtypes_may_be_compared_in_either_width_but_not_truncated():
    def passes(value, index):
        sequence, answer = torch.tensor([0, 2**24 + 1]), torch.tensor([index])
        return not GIVEN(case_of(s=sequence, v=[value], right=True, answer=answer)).findings

    assert passes(2.0**24, 1) and passes(2.0**24, 2)
    assert passes(-0.5, 0) and not passes(-0.5, 1)


def test_an_unsorted_sequence_is_the_specs_error():
    with pytest.raises(SpecError, match="Give the input 'values: sorted'"):
        first_failure("extends: searchsorted\ninputs: {sequence: {shape: [N]}}")
