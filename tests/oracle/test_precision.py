"""TF32, reduced-precision sums, and ops that vary from run to run."""

import json

import pytest
from helpers import KERNELS, assert_passes, first_failure, identities, opfuzz, rows_spec, write

MATMUL = """
op: KERNELS:%s
reference: a @ b
dims: {M: 1..8, K: 1..512, N: 1..8}
inputs: {a: {shape: [M, K], range: -9..9}, b: {shape: [K, N], range: -9..9}}
checks: {gradient: false}
"""
SHUFFLED = rows_spec("KERNELS:sums_in_any_order", "x.sum(-1)")
FLAGS = """
import os
import torch

torch.set_float32_matmul_precision("high")
torch.backends.fp32_precision = "tf32"

def wrong_with_tf32(x):
    matmul = torch.backends.cuda.matmul
    flags = {matmul.allow_tf32, torch.backends.cudnn.allow_tf32}
    flags |= {own.fp32_precision == "tf32" for own in (matmul, torch.backends.cudnn.conv)}
    (is_on,) = flags | {os.environ.get("TRITON_F32_DEFAULT") != "ieee"}
    assert not matmul.allow_fp16_reduced_precision_reduction
    assert torch.backends.mkldnn.matmul.fp32_precision != "tf32"
    return x.amax(-1) + 1000 * is_on
"""


@pytest.mark.parametrize(
    ("op", "dtype", "mode"),
    [("matmul_in_tf32", "float32", "tf32"), ("matmul_split_k", "float16", "reduced_precision")],
)
def test_a_mode_comes_with_a_budget_to_match(op, dtype, mode):
    assert identities(first_failure(MATMUL % op, dtype)) == [("reference", "out", "values")]
    assert_passes(MATMUL % op + f"accuracy: {mode}", dtype)
    assert not first_failure(MATMUL % op, dtype, 30, **{mode: True})
    assert first_failure((MATMUL % op).replace("a @ b", "a @ b * 1.1"), dtype, **{mode: True})


@pytest.mark.slow
def test_tf32_is_off_whatever_the_op_imports_and_a_replay_restores_the_flag(tmp_path):
    write(tmp_path / "specs" / "flags.py", FLAGS)
    write(
        tmp_path / "specs" / "s.yaml", rows_spec("flags.py:wrong_with_tf32", more="dtypes: [fp32]")
    )
    assert opfuzz(tmp_path, "run", "specs", "--cases", 3).statuses == ["passed"]
    case = opfuzz(tmp_path, "run", "specs", "--tf32", "--fail-fast", "--seed", 1).failure("s")[
        "case"
    ]
    assert json.loads((tmp_path / case / "case.json").read_text())["settings"]["tf32"]
    assert (
        opfuzz(tmp_path, "replay", "corpus").report["results"][0]["failures"][0]["check"]
        == "reference"
    )


def test_an_op_that_varies_within_the_budget_passes_unless_determinism_is_demanded():
    assert_passes(SHUFFLED)
    verdict = first_failure(SHUFFLED + "checks: {determinism: true}")
    assert identities(verdict) == [("determinism", "out", "bits")]
    steady = rows_spec(f"{KERNELS}:row_max", more="checks: {determinism: true}")
    assert "determinism" in assert_passes(steady, count=10).checks


def test_determinism_covers_the_gradients():
    text = rows_spec("KERNELS:VariesInBackward", "2 * x", "checks: {determinism: true}")
    assert identities(first_failure(text)) == [("determinism", "x.grad", "bits")]
