"""Short text for numbers and tensors, exact enough to type back in."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from opfuzz._core.case import TRIAL, Case, Launch, Operand, as_bytes, is_float8

_RUNS, _ROWS, _WIDTH = 8, 4, 160


def number(value: complex, dtype: torch.dtype) -> str:
    """The shortest text that gives back the same value in this dtype."""
    if isinstance(value, complex):
        real, imaginary = (number(part, dtype.to_real()) for part in (value.real, value.imag))
        return f"{real}{'' if imaginary.startswith('-') else '+'}{imaginary}j"
    if not isinstance(value, float) or not math.isfinite(value) or not dtype.is_floating_point:
        return str(value)
    if value.is_integer() and abs(value) < 1e6:
        return repr(value)
    # In float8 the shortest text is far from the value: 0.9 would stand for 0.875.
    fewest = 5 if is_float8(dtype) else 1
    shorter = (float(f"{value:.{digits}g}") for digits in range(fewest, 10))
    exact = next((s for s in shorter if torch.tensor(s, dtype=dtype).item() == value), value)
    return repr(exact)


def at(label: str, index: Sequence[int]) -> str:
    return f"{label}[{', '.join(map(str, index))}]" if index else label


def values_text(values: Tensor) -> str:
    text = _nested(values)
    return text if len(text) <= _WIDTH else text[: _WIDTH - 3].rpartition(", ")[0] + ", ..."


def layout_text(operand: Operand) -> str:
    if operand.layout == "contiguous":
        return operand.layout
    return f"{operand.layout} (strides {list(operand.strides)}, offset {operand.offset})"


def preview(case: Case, with_upstream: bool) -> dict[str, str]:
    """A line for each input, upstream gradient and further call."""
    lines = {n: _line(v) if isinstance(v, Operand) else repr(v) for n, v in case.inputs.items()}
    lines |= {name: _line(operand) for name, operand in case.parameters.items()}
    for index, operand in case.upstream.items() if with_upstream else ():
        label = f"upstream gradient {index}" if len(case.upstream) > 1 else "upstream gradient"
        lines[label] = _line(operand)
    for when, others in (("earlier", case.earlier), ("later", case.between)):
        for index, other in enumerate(others[:_ROWS]):
            tensors = [f"{n} {list(o.shape)} {layout_text(o)}" for n, o in other.tensors.items()]
            tensors += [f"{n} {v!r}" for n, v in other.inputs.items() if n not in other.tensors]
            count = f" {index + 1} of {len(others)}" if len(others) > 1 else ""
            lines[f"{when} call{count}"] = ", ".join(tensors)
    return lines


def launch_notes(launch: Launch) -> tuple[str, ...]:
    return tuple(
        f"As for a new key, the autotuner first tried {name.removesuffix(TRIAL)} with {text}."
        if name.endswith(TRIAL)
        else f"{name} ran with the config {text}."
        for name, text in launch.configs.items()
    )


def _line(operand: Operand) -> str:
    return f"{list(operand.shape)} {layout_text(operand)}  {values_text(operand.values)}"


def _nested(values: Tensor) -> str:
    """Nested lists, with a run of equal entries written as `0.0 x5`."""
    if not values.dim():
        return number(values.item(), values.dtype)
    if not values.numel():
        return "[]"
    rows = as_bytes(values).view(len(values), -1)
    changes = (rows[1:] != rows[:-1]).any(1).nonzero().flatten() + 1
    most = _RUNS if values.dim() == 1 else _ROWS if values.dim() < 4 else 2
    starts = [0, *changes[:most].tolist(), len(values)][: most + 1]
    parts = []
    for start, stop in itertools.pairwise(starts):
        text, count = _nested(values[start]), stop - start
        parts += [f"{text} x{count}"] if count > 2 else [text] * count
    return f"[{', '.join(parts + ['...'] * (starts[-1] < len(values)))}]"
