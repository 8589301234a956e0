"""`align`, huge strides, and cases that share their compiled Triton kernels."""

import json
from dataclasses import replace

import pytest
import torch
from helpers import case_of, cases_of, judge_of, shrunk_failure, spec_of
from hypothesis import given
from hypothesis import strategies as st

from opfuzz._core.errors import CaseError, SpecError
from opfuzz._core.layouts import HUGE, allowed_layouts, huge_layouts, is_sparse, lay_out
from opfuzz._corpus import codec
from opfuzz._corpus.fields import Fields
from opfuzz._execute.guards import Guarded
from opfuzz._generate.build import build_case, in_domain
from opfuzz._generate.draw import Chunk
from opfuzz._load.starter import spec_for

CPU = torch.device("cpu")
SHAPES = st.lists(st.integers(1, 6), min_size=1, max_size=4).map(tuple)
ROWS = "dims: {B: 1..8, N: 1..300}\ninputs: {x: {shape: [B, N]}}\n"


def counting(shape, dtype=torch.float32):
    return torch.arange(torch.Size(shape).numel()).view(shape).to(dtype)


@given(SHAPES, st.sampled_from(allowed_layouts("last_contiguous") + HUGE[:3]), st.integers(2, 10))
def test_every_layout_is_aligned_and_keeps_its_values(shape, layout, power):
    operand = lay_out(counting(shape, torch.float16), layout, "last_contiguous", align := 2**power)
    tensor = Guarded(operand, CPU, 0xFF, align=align).tensor
    assert tensor.data_ptr() % align == 0 and torch.equal(tensor, operand.values)
    assert all(2 * stride % align == 0 for stride in tensor.stride()[:-1])


@pytest.mark.parametrize("layout", ["contiguous", "last_contiguous"])
def test_the_op_and_its_backward_never_see_a_misaligned_tensor(layout):
    def check(tensor):
        assert tensor.data_ptr() % 16 == 0 and tensor.stride(0) * tensor.itemsize % 16 == 0
        assert tensor.is_contiguous() or layout != "contiguous"

    def checked(op):
        def call(values):
            check(values["x"])
            if (out := op(values)).requires_grad:
                out.register_hook(check)
            return out

        return call

    judge = judge_of(f"op: 2 * x\nreference: x + x\nlayout: {layout}\nalign: 16\n{ROWS}")
    cases = list(cases_of(judge.spec, "bfloat16", 60))
    with judge.wrapping(checked):
        assert not any(judge(case).findings for case in cases)
    sizes = {case.dims["N"] for case in cases}
    assert len(sizes) > 8 and any(size % 8 for size in sizes) == (layout != "contiguous")


@pytest.mark.parametrize(("layout", "size"), [("contiguous", 8), ("any", 6)])
def test_shrinking_keeps_the_alignment(layout, size):
    text = f"op: x + (N > 5)\nreference: x\nlayout: {layout}\nalign: 16\n{ROWS}"
    shrinker = shrunk_failure(text)
    assert shrinker.best.dims == {"B": 1, "N": size} and in_domain(shrinker.spec, shrinker.best)
    assert shrinker.best.tensors["x"].strides == (8, 1)


def test_a_tensors_own_align_overrides_the_specs():
    spec = spec_of("op: x + y\nalign: 16\ninputs: {x: {shape: [9]}, y: {shape: [9], align: 1}}")
    offsets = [{case.tensors[n].offset % 4 for case in cases_of(spec)} for n in "xy"]
    assert offsets[0] == {0} and len(offsets[1]) > 1


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("align: 12\ninputs: {x: {shape: [4]}}", "power of two"),
        ("align: 16 bytes\ninputs: {x: {shape: [4]}}", "number of bytes"),
        ("align: 16\nlayout: contiguous\ninputs: {x: {shape: [2, 3]}}", "multiple of 4 in float32"),
    ],
)
def test_an_alignment_that_cannot_be_met_is_explained(text, words):
    with pytest.raises(SpecError, match=words):
        list(cases_of(spec_of(f"op: x\n{text}"), count=2))


@given(SHAPES, st.data())
def test_a_huge_stride_passes_2_to_the_31_and_a_stray_store_shows(shape, data):
    shape = (*shape, 3)
    layout = data.draw(st.sampled_from(huge_layouts(shape, "any")))
    operand, dim = lay_out(counting(shape), layout), HUGE.index(layout)
    guard = Guarded(operand, CPU, 0xFF)
    assert is_sparse(operand) and torch.equal(guard.tensor, operand.values)
    assert (shape[dim] - 1) * operand.strides[dim] > 2**31
    assert operand.strides[dim] < 2**31 or shape[dim] == 2
    guard.tensor.as_strided([1], [1], operand.strides[dim] - 1).fill_(1)
    guard.tensor.as_strided([1], [1], 0).fill_(9)
    assert guard.changed_elements() == (1, 1)


def test_huge_strides_keep_to_the_specs_layout():
    def layouts(support):
        spec = spec_of(f"op: x\nlayout: {support}\n{ROWS}")
        recipes = Chunk(spec, "float32", 0, 0, 100, huge=True).recipes()
        cases = [build_case(spec, recipe) for recipe in recipes]
        assert all(in_domain(spec, case) for case in cases)
        return {case.layouts["x"] for case in cases if case.is_huge}

    assert layouts("any") == {*HUGE[:2]} and layouts("last_contiguous") == {HUGE[0]}
    assert not layouts("contiguous")


def test_a_saved_case_may_have_a_huge_stride_but_no_other_that_spans_gigabytes():
    def saved_and_read(operand):
        tensors = {}
        document = json.dumps(codec.encode(case_of(x=operand), tensors))
        return codec.decode(Fields(json.loads(document), ""), tensors).tensors["x"]

    operand = lay_out(counting((3, 4)), HUGE[0])
    assert saved_and_read(operand).strides == operand.strides
    for strides in ((2**40, 1), (2**30 + 128, 2**24)):
        with pytest.raises(CaseError, match="span"):
            saved_and_read(replace(operand, strides=strides))


def test_cases_for_compiled_triton_kernels_share_their_specialisations():
    def form(case):
        numbers = [n for o in case.tensors.values() for n in (*o.shape, *o.strides, o.offset)]
        return case.launch.turn, *((n == 1, n % 16 == 0) for n in numbers)

    dims = "dims: {M: 1..300, K: 1..300, N: 1..300}"
    spec = spec_of(f"op: a @ b\n{dims}\ninputs: {{a: {{shape: [M, K]}}, b: {{shape: [K, N]}}}}")
    recipes = Chunk(spec, "float32", 0, 1, 100, "triton").recipes()
    cases = [build_case(spec, recipe) for recipe in recipes]
    assert len({*map(form, cases)}) == 20 < len({tuple(case.dims.values()) for case in cases})
    assert len({case.fingerprint() for case in cases}) > 90


@pytest.mark.parametrize("op", ["torch.nn.functional:softmax", "FUNCTION"])
def test_a_new_spec_is_small_under_the_interpreter(op, monkeypatch, tmp_path):
    (tmp_path / "own.py").write_text("def twice(x):\n    return 2 * x\n")
    op = op.replace("FUNCTION", f"{tmp_path}/own.py:twice")
    assert "interpreter" not in spec_for(op, None, tmp_path)
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    spec = spec_of(spec_for(op, None, tmp_path))
    assert max(case.elements for case in cases_of(spec)) <= 8 * 2100
