"""Ways of computing that are not allowed by default, and that may explain a failure."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from opfuzz._core.case import dtype_name, is_float8
from opfuzz._core.formats import BFLOAT16, FLOAT16, format_of
from opfuzz._oracle import aten
from opfuzz._oracle.comparison import Comparison, distance
from opfuzz._oracle.emulation import Emulation
from opfuzz._oracle.flow import flow_of
from opfuzz._oracle.precision import TF32_UNIT, Precision
from opfuzz._oracle.rounding import Rounding
from opfuzz._oracle.rule import RoundingRule
from opfuzz._oracle.tape import Tape

_BLOCKS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_FLOAT8 = "float8_accumulator"


@dataclass(frozen=True)
class _Variant:
    # Its name in the `cause` of a known failure.
    cause: str
    words: str
    # A precision that allows the errors that it can make.
    precision: Precision
    # Options of `Emulation`, one of which must reproduce the op's result.
    emulations: tuple[dict[str, Any], ...] = ()


def unexplained(comparison: Comparison, cause: str) -> Tensor:
    """The wrong elements that this cause cannot account for."""
    precision = replace(comparison.precision, probes=Precision.probes)
    wrong = comparison.wrong
    if cause in comparison.explained and not (wrong & ~comparison.explained[cause]).any():
        return torch.zeros_like(wrong)
    for variant in _variants(comparison.origin[0], precision) if comparison.origin else ():
        if variant.cause == cause:
            wrong = wrong & _judged_as(comparison, variant.precision).wrong
    comparison.explained[cause] = comparison.wrong & ~wrong
    return wrong


@torch.no_grad()
def explanations(comparison: Comparison, index: tuple[int, ...]) -> Iterator[str]:
    """A correct kernel's error at the worst element, and the variants that match the op."""
    if not comparison.origin or comparison.is_exact or not comparison.origin[0].rounds:
        return
    tape, position = comparison.origin
    precision = replace(comparison.precision, probes=8)
    rounding = Rounding(tape, precision, comparison.is_float32_result)

    def emulated(**options: Any) -> Tensor | None:
        results = Emulation(rounding, **options).run()
        return results[position].to(comparison.dtype) if results else None

    correct = emulated()
    op_error = (comparison.got - comparison.truth)[index].abs()
    if correct is not None and op_error.isfinite():
        exact, largest = tape.results[position].data, format_of(comparison.dtype).max
        error = distance(correct, exact, largest)[index]
        yield (
            f"The error there is {op_error:.2g}. The reference's own steps in "
            f"{dtype_name(precision.work.dtype)} have an error of {error:.2g}."
        )
    # Most variants are ruled out by the size of the error, which is quicker than emulating them.
    matching = [
        variant.words
        for variant in _variants(tape, precision)
        if variant.emulations and not _judged_as(comparison, variant.precision).is_wrong
        if any(_reproduces(comparison, emulated(**options)) for options in variant.emulations)
    ]
    if matching:
        yield f"The result matches {' or '.join(matching)}."
    # A scale changes which bits this drops, so it cannot be emulated on a reference's steps.
    if _has_float8_matmul(tape) and not unexplained(comparison, _FLOAT8).any():
        yield (
            "The short accumulator of float8 tensor cores explains this error. If the op uses "
            f"them, set 'accuracy: {_FLOAT8}'."
        )


def _has_float8_matmul(tape: Tape) -> bool:
    dtypes = [dtype for _, dtype in tape.inputs.values()]
    dtypes += [value.data.dtype for step in tape.steps for value in step.floats]
    return tape.has(aten.MATMULS) and any(map(is_float8, dtypes))


def _variants(tape: Tape, precision: Precision) -> Iterator[_Variant]:
    """The mildest first."""
    halves = [precision.half] if precision.half else [FLOAT16, BFLOAT16]
    if tape.has(aten.CONTRACTIONS) and not precision.half:
        cuts = tuple({"operands": functools.partial(_tf32, bias=b)} for b in (0, 0xFFF, 0x1000))
        yield _Variant("tf32", "TF32 operands", replace(precision, operands=TF32_UNIT), cuts)
        for half in halves:
            words, own = (
                f"{dtype_name(half.dtype)} operands",
                replace(precision, operands=2 * half.unit),
            )
            yield _Variant("half_operands", words, own, ({"operands": half.round},))
    if _has_float8_matmul(tape):
        accuracy = replace(precision.accuracy, float8_accumulator=True)
        yield _Variant(_FLOAT8, "float8 tensor cores", replace(precision, accuracy=accuracy))
    if any(role.is_square and role.centre for role in flow_of(tape).roles.values()):
        own = replace(precision, has_one_pass_variance=True)
        yield _Variant(
            "one_pass_variance",
            "a one-pass variance",
            own,
            ({"one_pass": -math.inf}, {"one_pass": 0}),
        )
    for half in halves:
        if tape.slices or tape.reduces:
            emulations = tuple({"accumulator": half, "block": block} for block in _BLOCKS)
            words = f"accumulation in {dtype_name(half.dtype)}"
            yield _Variant(
                "half_accumulation", words, replace(precision, accumulator=half), emulations
            )
    if precision.half:
        yield _Variant(
            "half_arithmetic",
            "arithmetic in half precision",
            replace(precision, work=precision.half, accumulator=precision.half),
        )


def _judged_as(comparison: Comparison, precision: Precision) -> Comparison:
    assert comparison.origin
    tape, position = comparison.origin
    again = comparison.copy()
    again.precision = precision
    RoundingRule([*[None] * position, again], tape).settle()
    return again


def _reproduces(comparison: Comparison, result: Tensor | None) -> bool:
    if result is None:
        return False
    # One element can agree by chance, so the right ones must agree too.
    apart, error, allowed = distance(comparison.got, result), comparison.error, comparison.allowed
    near = allowed.minimum(error / 2).maximum(error.nan_to_num(0.0, 0.0) / 16)
    return bool((apart <= near.where(comparison.wrong, allowed))[~comparison.unjudged].all())


def _tf32(tensor: Tensor, bias: int) -> Tensor:
    """Tensor cores truncate the low 13 bits. Libraries first round, by adding `bias`."""
    if tensor.is_complex():
        return tensor
    bits = tensor.float().contiguous().view(torch.int32)
    bias += (bits >> 13) & 1 if bias == 0xFFF else 0  # type: ignore[assignment]
    return ((bits + bias) & ~0x1FFF).view(torch.float32).double()
