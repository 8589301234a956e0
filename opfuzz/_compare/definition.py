"""Reads a kernel's definition, in the JSON of flashinfer-bench and SOL-ExecBench."""

import itertools
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from opfuzz._compare.integers import OFFSETS, find_segments
from opfuzz._compare.problem import Example, Problem, Slot, free_name
from opfuzz._compare.trials import Trials
from opfuzz._core.case import dtype_name, torch_dtype, widen
from opfuzz._core.errors import OpfuzzError, describe, describe_with_line, suggest
from opfuzz._core.formats import NAMES
from opfuzz._corpus.fields import Fields
from opfuzz._spec import imports
from opfuzz._spec.sizes import MAX_PARTIAL_ELEMENTS

# A definition gives no sizes for its variable axes, so those start from one of these lists.
_STARTS = (
    (3, 7, 10, 13, 17, 20, 23, 26, 29, 32, 35),
    (29, 23, 17, 13, 10, 7, 3, 32, 35, 38, 41),
    *((size,) for size in (4, 16, 64, 128, 1)),
)
# Nor does it give values for its scalars.
_FLOAT, _INTEGERS = 0.125, (1, 0, 2, 4, 8, 16, 32, 64, 128)
_TOTAL = re.compile(r"(\w+) == (\w+)\[-1\](?:\.item\(\))?")


@dataclass(frozen=True)
class Entry:
    """An input or an output."""

    # None for a scalar.
    shape: tuple[str, ...] | None
    dtype: str
    is_optional: bool


@dataclass(frozen=True)
class Definition:
    path: Path
    # By name, a constant, an expression of other axes, or None for one that varies.
    axes: dict[str, int | str | None]
    inputs: dict[str, Entry]
    outputs: dict[str, Entry]
    constraints: tuple[str, ...]
    # The function of the reference's source that makes valid inputs, if there is one.
    maker: str | None

    def function(self, name: str) -> Any:
        return imports.resolve(self.path.name, [name], self.path.parent, ())


def read_definition(path: Path) -> Definition:
    try:
        fields = Fields(json.loads(path.read_bytes()), "", "the definition")
    except OSError as error:
        raise OpfuzzError(f"{path} cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise OpfuzzError(f"{path} is not JSON: {error}.") from None
    except OpfuzzError:
        raise OpfuzzError(f"{path} is not a definition, which is a JSON object.") from None
    for key in ("axes", "inputs", "outputs", "reference"):
        if not fields.has(key):
            raise OpfuzzError(f"{path} is not a whole definition, as it has no '{key}'.")
    try:
        fields.get("reference", str)
        axes = {name: _axis(fields.part("axes").part(name)) for name in fields.part("axes").data}
        inputs, outputs = (
            {n: _entry(n, fields.part(key).part(n), axes) for n in fields.part(key).data}
            for key in ("inputs", "outputs")
        )
        constraints = fields.optional_each("constraints", str)
        maker = fields.optional("custom_inputs_entrypoint", str)
    except OpfuzzError as error:
        raise OpfuzzError(f"{path}: {error}") from None
    return Definition(path, axes, inputs, outputs, constraints, maker)


def _axis(fields: Fields) -> int | str | None:
    kind = fields.one_of("type", ("const", "var", "expr"))
    # FlashInfer's traces leave out a constant that they could not tell.
    if kind == "var" or (kind == "const" and not fields.has("value")):
        return None
    return fields.count("value") if kind == "const" else fields.get("expression", str)


def _entry(name: str, fields: Fields, axes: dict[str, Any]) -> Entry:
    shape = tuple(map(str, fields.get("shape", list))) if fields.has("shape") else None
    dtype, is_optional = fields.get("dtype", str), bool(fields.optional("optional", bool))
    if dtype not in NAMES and not is_optional:
        raise OpfuzzError(f"{name} has the unknown dtype '{dtype}'.{suggest(dtype, NAMES)}")
    for axis in shape or ():
        if axis.isdecimal():
            axes[axis] = int(axis)
        elif axis not in axes and not (is_optional and dtype not in NAMES):
            raise OpfuzzError(f"{name} has the unknown axis '{axis}'.{suggest(axis, axes)}")
    return Entry(shape, dtype, is_optional)


def problem_of_definition(definition: Definition) -> Problem:
    """Makes up examples that meet the constraints, and that the reference accepts."""
    first = None
    for start, keeps_optional in itertools.product(_STARTS, (True, False)):
        sizes = _sizes(definition, start)
        for scalars in _scalars(definition, sizes, keeps_optional):
            trials = Trials(_problem(definition, sizes, scalars, keeps_optional))
            _refuse_if_too_large(definition, trials.problem)
            find_segments(trials)
            if (tried := trials.run(trials.problem.example)) and not tried.has_nan:
                return _problem(definition, sizes, scalars, keeps_optional)
            first = first or trials.error
    why = f"The first attempt raised {describe_with_line(first)}" if first else "It gives NaN."
    for name, entry in definition.inputs.items():
        if entry.dtype not in NAMES and entry.shape is not None:
            why = f"{name} was left out, as it has the unknown dtype '{entry.dtype}'. {why}"
            break
    raise OpfuzzError(f"{definition.path}: no inputs were found that the reference accepts. {why}")


def _refuse_if_too_large(definition: Definition, problem: Problem) -> None:
    least = {slot: slot.example if slot.is_fixed else 1 for slot in problem.slots}
    if (elements := problem.elements(least)) > MAX_PARTIAL_ELEMENTS:
        raise OpfuzzError(
            f"{definition.path}: its constant axes alone make {elements:,} elements. The limit is "
            f"{MAX_PARTIAL_ELEMENTS:,}."
        )


def _sizes(definition: Definition, start: tuple[int, ...]) -> dict[str, int]:
    options = itertools.cycle(start)
    sizes = {n: a if isinstance(a, int) else next(options) for n, a in definition.axes.items()}
    for constraint in _constraints(definition) * 2:
        names = re.findall(r"[A-Za-z_]\w*", constraint)
        free = [name for name in names if not isinstance(definition.axes.get(name, 0), int)]
        if free and " == " in constraint and definition.inputs.keys().isdisjoint(names):
            try:
                sizes[free[0]] = _solved(constraint, free[0], sizes)
            except Exception as error:
                problem = f"`{constraint}` raised {describe(error)}"
                raise OpfuzzError(f"{definition.path}: {problem}") from None
    return sizes


def _solved(equation: str, name: str, sizes: Mapping[str, int]) -> int:
    """A size of this axis that meets the equation, or else its present one."""
    left, _, right = equation.partition(" == ")
    if left == name and " == " not in right and " or " not in right:
        return int(eval(right, dict(sizes)))
    code, options = compile(equation, "<constraint>", "eval"), range(1, max(sizes.values()) + 1)
    return next((n for n in (sizes[name], *options) if eval(code, {**sizes, name: n})), sizes[name])


def _constraints(definition: Definition) -> list[str]:
    derived = (f"{n} == {code}" for n, code in definition.axes.items() if isinstance(code, str))
    return [*derived, *definition.constraints]


def _scalars(
    definition: Definition, sizes: Mapping[str, int], keeps_optional: bool
) -> Iterator[dict[str, Any]]:
    has_integer = any(_is_free_integer(definition, name) for name in definition.inputs)
    for integer in _INTEGERS if has_integer else _INTEGERS[:1]:
        scalars: dict[str, Any] = {}
        for name, entry in definition.inputs.items():
            if entry.dtype not in NAMES or (entry.is_optional and not keeps_optional):
                scalars[name] = None
            elif entry.shape is None and name not in sizes:
                kind = torch_dtype(entry.dtype)
                usual = 1e-5 if "eps" in name else _FLOAT
                scalars[name] = usual if kind.is_floating_point else kind == torch.bool or integer
        yield scalars


def _is_free_integer(definition: Definition, name: str) -> bool:
    entry = definition.inputs[name]
    return entry.shape is None and "int" in entry.dtype and name not in definition.axes


def _problem(
    definition: Definition, sizes: Mapping[str, int], scalars: dict[str, Any], keeps_optional: bool
) -> Problem:
    slots = {
        name: Slot(size, name, True, True, is_fixed=isinstance(definition.axes[name], int))
        for name, size in sizes.items()
    }
    samples = _samples(definition, sizes, scalars)
    inputs: dict[str, Any] = {}
    for name, entry in definition.inputs.items():
        own = free_name(name, inputs)
        if name in scalars or entry.shape is None:
            inputs[own] = scalars[name] if name in scalars else slots[name]
        else:
            shape = tuple(slots[axis] for axis in entry.shape)
            inputs[own] = Example(own, shape, torch_dtype(entry.dtype), samples.get(name))
    entries = (*definition.inputs.values(), *definition.outputs.values())
    used = " ".join([*_constraints(definition), *(a for e in entries for a in e.shape or ())])
    axes = {n: slot for n, slot in slots.items() if n in (*re.findall(r"\w+", used), *inputs)}
    return Problem(
        definition.function("run"), inputs, constraints=_constraints(definition), axes=axes
    )


def _samples(
    definition: Definition, sizes: Mapping[str, int], scalars: Mapping[str, Any]
) -> dict[str, Tensor]:
    """Values that show what an input holds, where the definition tells that."""
    matches = filter(None, map(_TOTAL.fullmatch, definition.constraints))
    totals = {match[2]: sizes[match[1]] for match in matches if match[1] in sizes}
    samples = {}
    for name, entry in definition.inputs.items():
        shape = [sizes.get(axis, 0) for axis in entry.shape or ()]
        if len(shape) == 1 and "int" in entry.dtype and (name in totals or OFFSETS.search(name)):
            total = totals.get(name) or _likely_total(definition, name, sizes)
            samples[name] = torch.arange(shape[0]) * total // max(shape[0] - 1, 1)
        elif shape and name.endswith("probs"):
            samples[name] = torch.linspace(0, 1, 8, dtype=torch.float64).softmax(0)
    if definition.maker:
        made = definition.function(definition.maker)({**sizes, **scalars}, torch.device("cpu"))
        samples |= {name: widen(value) for name, value in made.items() if torch.is_tensor(value)}
    return samples


def _likely_total(definition: Definition, name: str, sizes: Mapping[str, int]) -> int:
    """With no constraint: the length of the input whose name starts most like theirs."""
    own = definition.inputs[name].shape or ()
    others = {
        other: entry.shape[0]
        for other, entry in definition.inputs.items()
        if entry.shape and definition.axes.get(entry.shape[0], 0) is None
        if entry.shape[0] not in own and not OFFSETS.search(other)
    }

    def likeness(other: str) -> int:
        return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], zip(name, other))))

    return sizes[others[max(others, key=likeness)]] if others else 2 * sizes[own[0]]


def with_definition(keys: dict[str, Any], definition: Definition, axes: Mapping[str, str]) -> None:
    """Adds to an inferred spec what only the definition knows. `axes` has the source of each."""
    tested = keys["dtypes"][0]
    outputs = [entry.dtype for entry in definition.outputs.values() if not entry.is_optional]
    if any(dtype != tested for dtype in outputs) and len(outputs) == len(definition.outputs):
        keys["output"] = [{} if dtype == tested else {"dtype": dtype} for dtype in outputs]
    for name, value in keys["inputs"].items():
        if value == _FLOAT and isinstance(value, float):
            keys["inputs"][name] = "0.01..1.0"
    # Both projects pass new tensors, and check no gradient.
    keys["layout"], keys["checks"]["gradient"] = "contiguous", False

    def source(match: re.Match[str]) -> str:
        text = axes.get(match[0], match[0]) if match[0] not in keys["inputs"] else match[0]
        return text if text.isidentifier() or text.isdecimal() else f"({text})"

    texts = (text for text in _constraints(definition) if not _TOTAL.fullmatch(text))
    assumed = (re.sub(r"(?<![\w.'\"])[A-Za-z_]\w*", source, text) for text in texts)
    names = {*keys["dims"], *keys["inputs"]}
    varying = (text for text in assumed if names & set(re.findall(r"\w+", text)))
    if kept := [text for text in varying if not _is_trivial(text)]:
        keys["assume"] = kept


def _is_trivial(constraint: str) -> bool:
    """Whether the shapes meet it already, as in `(B + 1) == B + 1`."""
    left, _, right = constraint.partition(" == ")
    return left.strip("()") == right.strip("()")


def destinations(
    definition: Definition, keys: dict[str, Any], axes: Mapping[str, str]
) -> list[str]:
    """Adds an input for each output, for a solution that writes its results into its arguments."""
    names = []
    for name, entry in definition.outputs.items():
        names.append(own := free_name(name, {*keys["inputs"], *keys["dims"]}))
        shape = [axes[axis] for axis in entry.shape or ()]
        keys["inputs"][own] = {
            "shape": shape,
            "dtype": dtype_name(torch_dtype(entry.dtype)),
            "mutated": "output",
        }
    return names
