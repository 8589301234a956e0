"""Honest kernels that once raised an alarm, and wrong twins that no cure for that may excuse."""

from pathlib import Path

import pytest
from gate import assert_found, assert_quiet, zoo_spec
from helpers import ZOO, spec_of

pytestmark = pytest.mark.slow

FILE = Path(__file__).with_name("alarming.py")
FLOAT32_STATE = f"""
    reference: {FILE}:leaky_sum
    dtypes: [bfloat16]
    dims: {{T: 1..64, N: 1..30}}
    inputs: {{x: {{shape: [T, N], grad: false}}, h: {{shape: [N], dtype: float32, grad: false}}}}
    output: [{{}}, {{dtype: float32}}]
"""
SCAN_TAIL = f"""
    reference: {ZOO}/gated_attention.py:reference
    dtypes: [float32]
    dims: {{B: 1..2, T: 1..160, K: [16, 32], V: [16, 32]}}
    inputs:
      q: {{shape: [B, T, K]}}
      k: {{shape: [B, T, K]}}
      v: {{shape: [B, T, V]}}
      g: {{shape: [B, T, K], range: -5.0..0.0}}
      initial_state: {{shape: [B, K, V], optional: true}}
"""
EAGER_ATTENTION = f"""
    extends: attention
    reference: {FILE}:eager_attention
    dtypes: [float32]
    dims: {{L: 1..40, S: 1..40, D: [16]}}
"""
FLOAT_CAST = """
    reference: F.linear(x.float(), w).to(x.dtype)
    dtypes: [bfloat16]
    dims: {B: 1..8, N: 1..30}
    inputs: {x: {shape: [B, N]}, w: {shape: [4, N], dtype: float32}}
"""
THREE_BY_THREE = """
    reference: F.conv2d
    dtypes: [float32]
    dims: {C: 1..32, H: 3..16, W: 3..16}
    inputs: {x: {shape: [2, C, H, W], range: -1e4..1e4}, w: {shape: [4, C, 3, 3], range: -1e4..1e4}}
"""
# The op, the rest of its spec, and how many cases to try.
HONEST = {
    "state_in_float32": (f"{FILE}:state_in_float32", FLOAT32_STATE, 100),
    "scan_tail": (f"{FILE}:scan_tail", SCAN_TAIL, 60),
    "eager_attention": (
        "F.scaled_dot_product_attention(q, k, v, is_causal=causal)",
        EAGER_ATTENTION,
        400,
    ),
    "float_cast": ("F.linear(x.float(), w).to(x.dtype)", FLOAT_CAST, 100),
    "winograd": (f"{FILE}:winograd", THREE_BY_THREE, 200),
}
WRONG = {
    "state_in_half": FLOAT32_STATE,
    "scan_tail_from_padding": SCAN_TAIL,
    "winograd_with_short_operands": THREE_BY_THREE,
}
# The zoo's spec, the dtypes that must each show the fault, and the check that it breaks.
ALL = ("float32", "float16", "bfloat16")
TWINS = {
    "scan_slipped_gate": ("linear_scan", ALL, "reference"),
    "scan_dropped_decay": ("linear_scan", ALL, "reference"),
    "scan_gate_gradient": ("linear_scan", ["float32"], "gradient"),
    "attention_slipped_gate": ("gated_attention", ALL, "reference"),
    "attention_dropped_decay": ("gated_attention", ALL, "reference"),
    "attention_gate_gradient": ("gated_attention", ["float32"], "gradient"),
    "grid_flipped_corners": ("grid_sample", ALL, "reference"),
    "grid_in_half": ("grid_sample", ["float32"], "reference"),
    "bicubic_flipped_corners": ("bicubic", ALL, "reference"),
    "trilinear_flipped_corners": ("trilinear", ALL, "reference"),
}


@pytest.mark.parametrize("name", HONEST)
def test_honest_kernel_passes(name):
    op, rest, count = HONEST[name]
    assert_quiet(spec_of(f"    op: {op}{rest}"), count, seed=1)


@pytest.mark.parametrize("name", WRONG)
def test_wrong_kernel_fails(name):
    assert_found(spec_of(f"    op: {FILE}:{name}{WRONG[name]}"), {"reference"})


@pytest.mark.parametrize("name", TWINS)
def test_wrong_twin_of_a_zoo_kernel_fails(name):
    spec, dtypes, check = TWINS[name]
    for dtype in dtypes:
        assert_found(zoo_spec(spec, f"{FILE}:{name}"), {check}, dtypes=[dtype])
