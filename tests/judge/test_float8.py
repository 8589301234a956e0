"""Float8 as an input, as the dtype under test and as a quantiser's result."""

import pytest
import torch
from helpers import (
    assert_passes,
    assert_script_tells,
    case_of,
    cases_of,
    first_failure,
    identities,
    judge_of,
    opfuzz,
    shrunk_failure,
    spec_of,
    write,
)

from opfuzz._core.formats import FLOAT8, format_of
from opfuzz._generate.build import in_domain

WIDENS = """
reference: x * 2
output: {dtype: float32}
dims: {B: 1..4, N: 1..40}
inputs: {x: {shape: [B, N]}}
"""
DROPS_THE_TAIL = "x.float() * 2 * (torch.arange(N) < 8)"
E4M3 = "to(torch.float8_e4m3fn)"
QUANTISES = f"""
reference: (x / s).clamp(-448, 448).{E4M3}
dims: {{B: 1..4, N: 1..300}}
inputs:
  x: {{shape: [B, N], block: 32}}
  s: {{shape: [B, 1], dtype: float32, range: 0.001..8}}
"""
SCALED = "(x.float() / s).clamp(-448, 448)"
FLOAT4 = """
reference: opfuzz.lowbit.pack_float4(x / s)
dims: {B: 1..4, H: 1..100}
inputs:
  x: {shape: [B, 2 * H], block: 16, range: -1e4..1e4}
  s: {shape: [B, 1], dtype: float32, range: 0.001..8}
"""


@pytest.mark.parametrize("dtype", FLOAT8)
def test_each_float8_is_generated_judged_and_shrunk(dtype):
    spec = spec_of("op: x.float() * 2" + WIDENS)
    cases = list(cases_of(spec, dtype, 500))
    values = torch.cat([case.tensors["x"].values.double().flatten() for case in cases])
    info = format_of(getattr(torch, dtype))
    assert values.isfinite().all() and values.abs().max() == info.max
    assert all(in_domain(spec, case) for case in cases)
    assert_passes(spec, dtype)
    assert shrunk_failure(f"op: {DROPS_THE_TAIL}" + WIDENS, dtype).best.shapes == {"x": [1, 9]}


def test_a_range_and_extra_values_keep_to_what_float8_holds():
    text = "op: x\ninputs: {x: {shape: [99], range: 0.3..5.2, also: [nan, inf, 1000]}}"
    cases = cases_of(spec_of(text), "float8_e4m3fn")
    values = torch.cat([case.tensors["x"].values.double() for case in cases])
    numbers = values[~values.isnan()]
    assert (numbers.min(), numbers.max()) == (0.3125, 5.0) and values.isnan().any()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("text", "op", "is_honest"),
    [
        (QUANTISES, f"{SCALED}.{E4M3}", True),
        (QUANTISES, f"(x.float() * (1 / s)).clamp(-448, 448).{E4M3}", True),
        (QUANTISES, f"{SCALED}.half().{E4M3}", False),
        (QUANTISES, f"{SCALED}.bfloat16().{E4M3}", False),
        (QUANTISES, f"({SCALED} * (1 - 2**-14)).{E4M3}", False),
        (FLOAT4, "opfuzz.lowbit.pack_float4(x.float() * (1 / s))", True),
        (FLOAT4, "opfuzz.lowbit.pack_float4((x.float() / s).bfloat16())", False),
    ],
)
def test_a_neighbouring_code_passes_only_where_rounding_reaches_it(text, op, is_honest, dtype):
    if is_honest:
        assert_passes(f"op: {op}{text}", dtype, count=100)
    else:
        assert identities(first_failure(f"op: {op}{text}", dtype)) == [
            ("reference", "out", "values")
        ]


def test_an_exact_tie_goes_to_the_even_code():
    judge = judge_of(
        f"op: (x * (1 + 2**-20)).{E4M3}\nreference: x.{E4M3}\ninputs: {{x: {{shape: [1]}}}}"
    )
    assert not judge(case_of(x=[19.0])).findings
    assert "out[0] = 18.0, expected 16.0" in judge(case_of(x=[17.0])).findings[0].message


@pytest.mark.parametrize(("factor", "is_honest"), [(1, True), (1.001, False)])
def test_a_floor_under_a_scale_is_rounded_too(factor, is_honest):
    """In float64 the quotient is a tie between two codes, and in float32 it is not."""
    quotient = f"(x / (x.abs() / 448).clamp(min={{}} / (448 * 512))).{E4M3}"
    text = (
        f"op: {quotient}\nreference: {quotient}".format(factor, 1) + "\ninputs: {x: {shape: [2]}}"
    )
    verdict = judge_of(text)(case_of(x=[-(2.0**-25), 17.005 / (448 * 512)]))
    assert (not verdict.findings) == is_honest


def test_a_wrong_code_is_found_where_the_reference_has_no_tape():
    text = (
        f"reference: torch.tensor(x.tolist()).{E4M3}\ninputs: {{x: {{shape: [9], range: -9..9}}}}"
    )
    assert_passes(f"op: x.{E4M3}\n{text}")
    assert identities(first_failure(f"op: (x * 1.01).{E4M3}\n{text}")) == [
        ("reference", "out", "values")
    ]


def test_the_output_must_have_the_dtype_of_the_references_cast():
    (finding,) = first_failure(f"op: {SCALED}.{E4M3}.float()" + QUANTISES).findings
    assert "is float32, expected float8_e4m3fn" in finding.message


def test_a_declared_float8_output_is_the_rounded_reference():
    text = QUANTISES.replace(f".{E4M3}", "") + "output: {dtype: float8_e4m3fn}"
    assert_passes(f"op: {SCALED}.{E4M3}" + text)
    assert first_failure(f"op: {SCALED}.bfloat16().{E4M3}" + text)


def test_blocks_are_zero_or_on_ties_at_the_formats_maximum():
    text = "op: x\ninputs: {x: {shape: [4, 70], block: 32}}"
    blocks = [
        b for c in cases_of(spec_of(text)) for row in c.tensors["x"].values for b in row.split(32)
    ]
    assert any(len(block) == 6 and not block.any() for block in blocks)
    scaled = [block.abs() / (block.abs().max() / 6) for block in blocks]
    assert any({0.25, 2.5, 5.0} <= set(block.tolist()) for block in scaled)


PRODUCT = """
reference: a @ b
dtypes: [float8_e4m3fn]
output: {dtype: float32}
dims: {M: 1..8, N: 1..8, K: 1..1024}
inputs: {a: {shape: [M, K]}, b: {shape: [K, N]}}
"""


def test_the_short_accumulator_is_named_and_passes_once_declared():
    op, declared = "op: KERNELS:on_float8_tensor_cores", PRODUCT + "accuracy: float8_accumulator"
    (finding,) = first_failure(op + PRODUCT, "float8_e4m3fn").findings
    assert "set 'accuracy: float8_accumulator'" in finding.notes[-1]
    assert_passes(op + declared, "float8_e4m3fn", count=100)


@pytest.mark.parametrize(
    "op", ["KERNELS:on_float8_tensor_cores(a, b, 7)", "a.float()[:, 1:] @ b.float()[1:]"]
)
def test_the_short_accumulator_excuses_nothing_worse(op):
    text = f"op: {op}{PRODUCT}"
    verdict = first_failure(text + "accuracy: float8_accumulator", "float8_e4m3fn")
    (finding,) = judge_of(text)(verdict.case).findings
    assert not any("float8" in note for note in finding.notes)


def test_exported_scripts_hold_float8():
    assert_script_tells(WIDENS + "dtypes: [float8_e5m2]", DROPS_THE_TAIL, "x.float() * 2")
    assert_script_tells(QUANTISES, f"{SCALED}.bfloat16().{E4M3}", f"{SCALED}.{E4M3}")


def test_cases_of_every_float8_are_saved_reported_and_replayed(tmp_path):
    text = WIDENS + f"dtypes: [{', '.join(FLOAT8)}]"
    write(tmp_path / "specs" / "wide.yaml", f"op: {DROPS_THE_TAIL}" + text)
    ran = opfuzz(tmp_path, "run", "specs", "--cases", 20, "--seed", 1, "--html", "r.html")
    assert ran.statuses == ["failed"] * 5
    assert set(opfuzz(tmp_path, "replay", "corpus").statuses) == {"failing"}
    write(tmp_path / "specs" / "wide.yaml", "op: x.float() * 2" + text)
    assert set(opfuzz(tmp_path, "replay", "corpus").statuses) == {"fixed"}


@pytest.mark.parametrize(("slip", "is_honest"), [(0, True), (0.05, False)])
def test_a_cast_to_half_keeps_the_allowance_of_a_sum_that_cancels(slip, is_honest):
    text = (
        f"op: ((a.float() * 0.1).sum() + {slip}).bfloat16()\n"
        "reference: (a.sum() * 0.1).bfloat16()\n"
        "inputs: {a: {shape: [3], dtype: float8_e4m3fn}}"
    )
    case = case_of("bfloat16", a=torch.tensor([9.0, -7.0, -2.0]).to(torch.float8_e4m3fn))
    assert (not judge_of(text)(case).findings) == is_honest


def test_a_code_is_shown_with_its_own_value():
    judge = judge_of(f"op: (x * 0.9).{E4M3}\nreference: x.{E4M3}\ninputs: {{x: {{shape: [1]}}}}")
    assert "out[0] = 0.875, expected 1.0" in judge(case_of(x=[1.0])).findings[0].message


def test_scales_without_a_zero_shrink_to_one():
    best = shrunk_failure("op: x.double()" + WIDENS, "float8_e8m0fnu").best
    assert best.tensors["x"].values.float().unique().tolist() == [1.0]
