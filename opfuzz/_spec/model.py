"""A validated spec."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from opfuzz._core.formats import Scalar
from opfuzz._spec.document import Place
from opfuzz._spec.expression import Expression

# A shape as the spec writes it. None stands for `...`.
ShapeSpec = tuple[Expression | None, ...]


@dataclass(frozen=True)
class Range:
    low: Expression
    high: Expression
    # For a dim, the sizes that --dim allows.
    within: Sequence[int] | None = None

    @property
    def names(self) -> frozenset[str]:
        """The dims and inputs that it depends on."""
        return self.low.names | self.high.names

    @property
    def expressions(self) -> list[Expression]:
        return [self.low, self.high]


@dataclass(frozen=True)
class Choices:
    options: tuple["Scalar | Expression", ...]
    within: Sequence[int] | None = None

    @property
    def names(self) -> frozenset[str]:
        return frozenset(name for option in self.expressions for name in option.names)

    @property
    def expressions(self) -> list[Expression]:
        return [option for option in self.options if isinstance(option, Expression)]


@dataclass(frozen=True)
class TensorSpec:
    place: Place
    shape: ShapeSpec = ()
    dtype: str | None = None
    range: Range | None = None
    also: tuple[Expression, ...] = ()
    values: str | None = None
    # `values` as an expression: it turns a generated tensor into one of the spec's own kind.
    custom_values: Expression | None = None
    unmasked: Expression | None = None
    near: str | None = None
    sorts: str | None = None
    optional: bool = False
    broadcast: bool = False
    layout: str = "contiguous"
    # In bytes.
    align: int = 1
    grad: bool = True
    # Whether the spec says `grad: true` in so many words.
    needs_grad: bool = False
    mutated: str | None = None
    # For offsets and counts: what the segments add up to, and how long each may be.
    total: Expression | None = None
    lengths: Range | None = None
    # The shape of the blocks that share a scale when it is quantised.
    block: ShapeSpec = ()
    # True for the elements that the reference does not read, or an expression that marks them.
    unused: Expression | bool = False
    # What the unused elements hold, in place of garbage.
    padding: Expression | None = None

    @property
    def support(self) -> tuple[str, int]:
        return self.layout, self.align

    def axes(self, dim: str) -> list[int]:
        """The axes whose size is just this dim. Those after a `...` count from the end."""
        start = self.shape.index(None) if None in self.shape else len(self.shape)
        found = [i for i, entry in enumerate(self.shape) if entry and entry.text == dim]
        return [i if i < start else i - len(self.shape) for i in found]

    def axes_in(self, dim: str, shape: Sequence[int], size: int) -> list[int]:
        """Where a tensor of this shape has the dim at this size. It may be one of `...`."""
        axes = self.axes(dim)
        if dim.startswith("...") and None in self.shape:
            axes = [self.shape.index(None) + int(dim.removeprefix("..."))]
        return [i % len(shape) for i in axes if -len(shape) <= i < len(shape) and shape[i] == size]

    @property
    def expressions(self) -> list[Expression]:
        """Those that decide its shape, and which values it may hold."""
        spans = [end for span in (self.range, self.lengths) if span for end in span.expressions]
        given = *self.shape, *self.block, *spans, *self.also, self.unmasked, self.total
        return [expression for expression in given if expression]


@dataclass(frozen=True)
class OutputSpec:
    dtype: str | None = None
    shape: ShapeSpec | None = None
    # Marks the elements that the op may leave undefined.
    unused: Expression | None = None


@dataclass(frozen=True)
class Accuracy:
    """What an op that is approximate by design may add to its rounding error."""

    absolute: float = 0.0
    relative: float = 0.0
    tf32: bool = False
    # Whether a half-precision matmul may add up its partial sums in half precision.
    reduced_precision: bool = False
    # Whether a matmul may add up as Hopper's float8 tensor cores do.
    float8_accumulator: bool = False

    def with_flags(self, tf32: bool, reduced_precision: bool) -> "Accuracy":
        """Adds the flags of the command line. They can turn these on, but not off."""
        tf32, reduced = self.tf32 or tf32, self.reduced_precision or reduced_precision
        return replace(self, tf32=tf32, reduced_precision=reduced)


@dataclass(frozen=True)
class Known:
    """A known bug of the spec's op, and the failures that it covers."""

    reason: str
    checks: tuple[str, ...]
    subjects: tuple[str, ...]
    kinds: tuple[str, ...]
    dtypes: tuple[str, ...]
    device: str | None
    # The first and the last version, each as (major, minor).
    torch: tuple[tuple[int, ...], tuple[int, ...]] | None
    when: Expression | None
    cause: str | None = None

    def is_expected(self, dtype: str, device: str, torch_version: str) -> bool:
        version = tuple(int(part) for part in torch_version.split(".")[:2])
        return (
            (not self.dtypes or dtype in self.dtypes)
            and self.device in (None, device.partition(":")[0])
            and (not self.torch or self.torch[0] <= version <= self.torch[1])
        )


@dataclass(frozen=True)
class Rejection:
    """Turns a valid case into one that the op must refuse."""

    changes: dict[str, Expression]
    when: Expression | None

    @property
    def subject(self) -> str:
        return ", ".join(f"{name} = {change.text}" for name, change in self.changes.items())


@dataclass(frozen=True)
class Invariance:
    """Another way to make the same call, which must give the same result."""

    # rows, pieces, packed or pages.
    kind: str
    place: Place
    # The dim that is cut or renumbered. For `packed`, the one that counts the sequences.
    dim: str
    # The states that are carried over, the offsets, or the block tables.
    tensors: tuple[str, ...]
    is_exact: bool


_ANY_OUTPUT = OutputSpec()


@dataclass(frozen=True)
class Spec:
    name: str
    path: Path
    bundled: bool
    op: Expression
    # The text of --op, if it replaced the spec's own.
    op_override: str | None
    # None when the op is its own reference.
    reference: Expression | None
    numpy_reference: Expression | None
    # Applied to a module's output.
    loss: Expression | None
    reference_loss: Expression | None
    dtypes: tuple[str, ...]
    dims: dict[str, Range | Choices]
    inputs: dict[str, TensorSpec | Range | Choices]
    outputs: tuple[OutputSpec, ...]
    layout: str
    accuracy: Accuracy
    invariants: tuple[Expression, ...]
    # The checks that are on, each with its options.
    checks: dict[str, dict[str, Any]]
    own_checks: dict[str, Expression]
    rejects: tuple[Rejection, ...]
    known: tuple[Known, ...]
    # The severities that do not fail.
    allow: tuple[str, ...]
    invariances: tuple[Invariance, ...] = ()
    align: int = 1
    # The dims that the op was written for. None if the spec names none.
    example: dict[str, int] | None = None
    # Whether there is an example, but no case is to have its dims.
    is_scaled_down: bool = False
    # Whether the op and the reference may be defined on only a part of the domain.
    partial: bool = False
    assumptions: tuple[Expression, ...] = ()
    # The number of cases, unless --cases gives one.
    cases: int | None = None
    # Each names a key that has no effect.
    warnings: tuple[str, ...] = ()
    tensors: dict[str, TensorSpec] = field(init=False)
    scalars: dict[str, Range | Choices] = field(init=False)
    # The tensors whose values decide a shape, a range or a scalar, and the inputs so decided.
    sizing: frozenset[str] = field(init=False)
    dependent: frozenset[str] = field(init=False)

    def __post_init__(self) -> None:
        tensors = {n: i for n, i in self.inputs.items() if isinstance(i, TensorSpec)}
        scalars = {n: i for n, i in self.inputs.items() if not isinstance(i, TensorSpec)}
        object.__setattr__(self, "tensors", tensors)
        object.__setattr__(self, "scalars", scalars)
        sizing, dependent = set[str](), set[str]()
        for name, given in reversed(self.inputs.items()):
            sizing.update(*(expression.reads for expression in given.expressions))
            if name in sizing and (custom := tensors[name].custom_values):
                sizing |= custom.names & tensors.keys()
        # A tensor may use a later scalar, so one pass is not enough.
        for name, given in [*self.inputs.items()] * 2 if sizing else ():
            if any(e.reads or e.names & dependent for e in given.expressions):
                dependent.add(name)
        object.__setattr__(self, "sizing", frozenset(sizing))
        object.__setattr__(self, "dependent", frozenset(dependent))

    @property
    def signature(self) -> str:
        return signature(self.name, self.inputs)

    @property
    def support(self) -> tuple[str, int]:
        """The `layout` and `align` of the upstream gradients."""
        return self.layout, self.align

    @property
    def is_random(self) -> bool:
        """Whether the op is a sampler, whose draws are judged in place of its values."""
        return "sample" in self.checks

    @property
    def written(self) -> list[str]:
        """The inputs that the op writes its result into."""
        return [name for name, tensor in self.tensors.items() if tensor.mutated == "output"]

    @property
    def has_free_dims(self) -> bool:
        return any(None in tensor.shape for tensor in self.tensors.values())

    @property
    def slow_imports(self) -> set[str]:
        """The SciPy modules that its code names. They are safe to import before a fork."""
        return set(re.findall(r"\bscipy\.\w+", " ".join(code.text for code in self.code())))

    def output(self, index: int) -> OutputSpec:
        """What the spec says of an output. A single entry applies to every output."""
        if len(self.outputs) == 1:
            return self.outputs[0]
        return self.outputs[index] if index < len(self.outputs) else _ANY_OUTPUT

    def code(self) -> Iterator[Expression]:
        """Every expression that is evaluated while a case is judged."""
        options = [value for check in self.checks.values() for value in check.values()]
        everything = [self.op, self.reference, self.numpy_reference, *self.invariants, *options]
        everything += [*self.own_checks.values(), *self.assumptions]
        everything += [part.unused for part in self.tensors.values()]
        everything += [part.unused for part in self.outputs]
        everything += [self.loss, self.reference_loss, *(entry.when for entry in self.known)]
        everything += [e for entry in self.rejects for e in (entry.when, *entry.changes.values())]
        return (item for item in everything if isinstance(item, Expression))


def signature(name: str, inputs: Iterable[str]) -> str:
    """How an op that is named with --op is called."""
    return f"{name}({', '.join(inputs)})"
