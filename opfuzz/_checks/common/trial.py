"""What every check is given, and where it leaves its findings."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor

from opfuzz._checks.common.evidence import Compared
from opfuzz._core.case import Case, Operand, computable, dtype_name, is_float8, torch_dtype, widen
from opfuzz._core.coverage import Coverage
from opfuzz._core.errors import ReferenceRaised, SpecError, describe_with_line
from opfuzz._core.findings import Finding, Kind
from opfuzz._core.formats import Scalar
from opfuzz._core.slices import Slice
from opfuzz._execute.caller import is_callers_interrupt
from opfuzz._execute.outcome import Outcome
from opfuzz._oracle.comparison import Comparison
from opfuzz._oracle.fast_path import FastPath
from opfuzz._oracle.precision import Precision
from opfuzz._oracle.recorder import Run
from opfuzz._oracle.reference import Reference
from opfuzz._spec.expression import Expression
from opfuzz._spec.model import Spec

T = TypeVar("T")

_precision_of = functools.lru_cache(maxsize=256)(Precision.of)


@dataclass
class Reported:
    finding: Finding
    # The elements that it concerns.
    wrong: Tensor | None
    # What its check needs to write an assertion.
    evidence: object
    # The check that found it, even if `explain` later moves it to another.
    origin: str


class KnownRepeats(Protocol):
    def has_seen_reason(self, finding: Finding) -> bool: ...

    def has_seen(self, finding: Finding, compared: Compared) -> bool: ...


@dataclass
class Trial:
    spec: Spec
    outcome: Outcome
    strict: bool
    watch: Callable[[str, None], None]
    # Whether the op, or a part of it, is its own reference.
    is_own_reference: bool
    # A lower limit on the number of probes than usual, for a quick verdict.
    probes: int | None = None
    # None at the full pace, as in a replay.
    fast_path: FastPath | None = None
    # Looking for patterns is slow, and only those of shrunk cases are shown.
    seeks_patterns: bool = True
    # Whether to try the variants that may explain a failure, which is slow too.
    explains: bool = True
    # None until a known failure has been seen.
    repeats: KnownRepeats | None = None
    coverage: Coverage = field(default_factory=Coverage)
    reported: list[Reported] = field(default_factory=list)
    # Whether values were left unjudged because an intermediate overflowed.
    overflowed: bool = False
    # The key of `Coverage.evidence` under which its values are counted.
    evidence_key: str = "values"
    # For a replay: each check and subject that got a verdict, and the comparisons by label.
    judged: set[tuple[str, str]] = field(default_factory=set)
    compared: dict[str, Comparison] = field(default_factory=dict)
    # A large case has comparisons only of slices.
    of_slices: list[Compared] = field(default_factory=list)
    # If this is the trial of such a slice: by label, where each result lies in the whole one.
    slices: dict[str, Slice] | None = None
    # For a partial spec: by label, the reference's results when it is run as the op was.
    native: Callable[[], dict[str, Tensor]] | None = None

    @property
    def is_quick(self) -> bool:
        return self.probes is not None

    @property
    def case(self) -> Case:
        return self.outcome.case

    @property
    def inputs(self) -> dict[str, Any]:
        """Dims and inputs, as the op got them."""
        return self.case.sizes | {n: o.values.clone() for n, o in self.case.tensors.items()}

    @property
    def float64_inputs(self) -> dict[str, Any]:
        return self.case.sizes | {n: t.clone() for n, t in self.reference.inputs.items()}

    @functools.cached_property
    def upstream(self) -> dict[int, Tensor]:
        return {index: widen(operand.values) for index, operand in self.case.upstream.items()}

    @functools.cached_property
    def reference(self) -> Reference:
        reference = Reference(self.spec, self.case, self.outcome.buffers)
        reference.watches_casts = not (
            self.fast_path and self.code_path in self.fast_path.stays_float64
        )
        reference.float8_outputs = float8_outputs(self.spec, self.outcome)
        return reference

    @functools.cached_property
    def code_path(self) -> tuple[object, ...]:
        """The flags and the tensors that are present, which may select a path in the reference."""
        flags = [_as_flag(v) for v in self.case.inputs.values() if not isinstance(v, Operand)]
        return *self.case.tensors, *flags

    @functools.cached_property
    def precision(self) -> Precision:
        dtypes = [operand.dtype for operand in self.case.tensors.values()]
        dtypes.append(torch_dtype(self.case.dtype))
        dtypes += [torch_dtype(output.dtype) for output in self.spec.outputs if output.dtype]
        precision = _precision_of(tuple(dtypes), self.strict, self.spec.accuracy)
        if any(tensor.block for tensor in self.spec.tensors.values()):
            precision = replace(precision, quantises=True)
        return replace(precision, probes=self.probes) if self.probes else precision

    @property
    def findings(self) -> list[Finding]:
        return [entry.finding for entry in self.reported]

    def has_wrong(self, since: int = 0) -> bool:
        """Ignores `imprecise` findings, which must not stop checks that may find worse."""
        return any(entry.finding.is_wrong for entry in self.reported[since:])

    def has_unseen_cast(self) -> bool:
        # Slices are judged with every cast watched.
        is_compared = not self.of_slices and any(
            finding.kind in (Kind.VALUES, Kind.NONFINITE) for finding in self.findings
        )
        tape = is_compared and not self.reference.watches_casts and self.reference.tape
        return bool(tape and tape.has_narrow_cast)

    def report(
        self,
        finding: Finding,
        wrong: Tensor | None = None,
        evidence: object = None,
        origin: str = "",
    ) -> None:
        """`origin` is the check that found it, if the finding has the name of another."""
        self.reported.append(Reported(finding, wrong, evidence, origin or finding.check))

    def count(self, check: str, elements: int, unjudged: int = 0) -> None:
        self.coverage.count(check, elements, unjudged)

    def count_property(self) -> None:
        """Counts a property as evidence, unless every output is empty or nonfinite."""
        outputs = self.outcome.outputs.values()
        if any(
            not isinstance(output, Tensor) or computable(output).isfinite().any()
            for output in outputs
        ):
            self.coverage.evidence["properties"] += 1

    def count_judged(self, check: str, comparison: Comparison, elements: int) -> None:
        self.count(check, elements, comparison.excuses.total())
        if comparison.excuses:
            self.coverage.excused.update(comparison.excuses)

    def settle(
        self,
        what: str,
        comparisons: Sequence[Comparison],
        run: Run,
        full_rule: Callable[[], bool],
    ) -> None:
        """See `FastPath.settle`."""
        if not self.fast_path:
            full_rule()
            return
        self.fast_path.settle((what, self.code_path), comparisons, run, full_rule)

    def run_reference(self, expression: Expression, compute: Callable[[], T]) -> T:
        """Runs a reference. If it raises, that is the spec's mistake and not the op's."""
        self.watch("reference", None)
        try:
            return compute()
        except SpecError:
            raise
        except BaseException as error:
            if is_callers_interrupt(error):
                raise
            raise self.reference_error(expression, error) from None
        finally:
            self.watch("judge", None)

    def reference_error(self, expression: Expression, error: BaseException) -> SpecError:
        shapes = [f"{name} {list(o.shape)}" for name, o in self.case.tensors.items()]
        scalars = [f"{name}={self.case.inputs[name]!r}" for name in self.spec.scalars]
        problem = f"raised {describe_with_line(error)} (on {', '.join(shapes + scalars)})."
        if expression.place is self.spec.op.place:
            return expression.place.error(
                f"with no 'reference', the op is run in float64 on the CPU as its own, and there "
                f"it {problem} Add 'reference:' with a plain PyTorch version."
            )
        problem = f"the reference `{expression.text}` {problem}"
        return expression.place.error(problem, ReferenceRaised)


def float8_outputs(spec: Spec, outcome: Outcome) -> dict[int, torch.dtype]:
    """By position, the outputs to whose dtype the reference's are rounded."""
    found = {}
    for index, (label, output) in enumerate(outcome.outputs.items()):
        if isinstance(output, Tensor) and is_float8(output.dtype):
            # A dtype that the spec does not name must come from the reference's own cast.
            named = spec.output(index).dtype, outcome.case.dtype
            if dtype_name(output.dtype) in named or label in outcome.in_place:
                found[index] = output.dtype
    return found


def _as_flag(value: Scalar) -> Scalar:
    return "a number" if isinstance(value, int | float) and value not in range(-4, 5) else value
