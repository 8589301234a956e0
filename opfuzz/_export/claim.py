"""The building blocks of the assertion that a check writes into an exported script."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from opfuzz._core.case import Case
from opfuzz._core.findings import Finding, Kind
from opfuzz._core.formats import format_of
from opfuzz._core.preview import at
from opfuzz._export import literals
from opfuzz._export.calls import Calls
from opfuzz._oracle.comparison import Comparison

_MAX_ELEMENTS = 6
# A script allows up to this multiple of the judge's tolerance, as a fix may round differently.
_MARGIN = 8


@dataclass(frozen=True)
class Claim:
    """One finding on one case. The script has bound the inputs to their names."""

    calls: Calls
    case: Case
    finding: Finding
    # What the check reported with the finding.
    evidence: Any
    # The outputs' labels, by position.
    labels: tuple[str, ...]
    # The case in the dtype under test. `case` differs if it was widened for finite differences.
    judged: Case

    def call(self, has_backward: bool = True, create_graph: bool = False) -> Iterator[str]:
        """Binds `out` and `grads`. A crash or an exception needs no further assertion."""
        calls, case = self.calls, self.case
        yield from calls.forward(case)
        for other in case.between:
            yield from calls.other(other, has_backward=False)
        if case.upstream and calls.wanted(case) and has_backward:
            yield from calls.backward(case, create_graph)

    def expect(self, source: str, index: tuple[int, ...], right: complex) -> str:
        return f"expect({at(source, index)}, {literals.scalar(right)})"

    def expect_worst(self, label: str, comparison: Comparison) -> Iterator[str]:
        # In a large case, the comparison is of a slice.
        part = getattr(self.evidence, "part", None)
        for index, right, error in _worst(comparison):
            place = at(self.reach(label), part.outer(index) if part else index)
            yield f"expect({place}, {right}, {error})"

    def reach(self, label: str) -> str:
        """The script's expression for the result that has this label in a finding."""
        names, ends = self.calls.wanted(self.case), list(self.case.upstream)
        if label in self.labels:
            return self.calls.output(self.labels.index(label))
        reached = {f"{name}.grad": f"grads[{index}]" for index, name in enumerate(names)}
        reached |= {f"{name}.grad.grad": f"second[{index}]" for index, name in enumerate(names)}
        for index, end in enumerate(self.labels[end] for end in ends):
            reached[f"{end}.upstream.grad"] = f"second[{len(names) + index}]"
            reached[f"{end}.tangent"] = reached[f"{end}.tangent.tangent"] = f"tangents[{index}]"
        return reached[label]

    def form(self, right: object) -> Iterator[str]:
        """Asserts an output's shape, dtype or device, or the structure of the result."""
        kind, subject = self.finding.kind, self.finding.subject
        yield from self.call(has_backward=False)
        actual = self.reach(subject) if subject in self.labels else "out"
        if kind == Kind.STRUCTURE and right is not None:
            actual = "len([o for o in tree_leaves(out) if o is not None])"
        elif kind == Kind.STRUCTURE:
            actual, right = f"torch.is_tensor({actual})", True
        elif kind == Kind.DEVICE:
            actual, right = f"{actual}.device.type", repr(self.calls.device.type)
        else:
            actual = f"list({actual}.shape)" if kind == Kind.SHAPE else f"{actual}.dtype"
        yield f"assert {actual} == {right}, {actual}"

    def on_cpu(self, in_float64: bool = False) -> Iterator[str]:
        """Rebinds the inputs to the CPU copies that `copies` made before the call."""
        for name, operand in self.case.tensors.items():
            is_float = operand.values.is_floating_point()
            made = f"before[{name!a}]{'.double()' * (in_float64 and is_float)}"
            yield f"{self.calls.name(name)} = {made}"

    def copies(self) -> str:
        pairs = (f"{name!a}: {self.calls.name(name)}" for name in self.case.tensors)
        return f"before = on_cpu({{{', '.join(pairs)}}})"


def _worst(comparison: Comparison) -> Iterator[tuple[tuple[int, ...], str, str]]:
    """The index, the expected value and the tolerance of each of the worst elements."""
    excess = comparison.excess.nan_to_num(1e300, 1e300).clamp(min=1) * comparison.wrong
    count = min(int(comparison.wrong.sum()), _MAX_ELEMENTS)
    for place in excess.flatten().sort(descending=True, stable=True).indices[:count].sort().values:
        index = tuple(int(i) for i in torch.unravel_index(place, excess.shape))
        right, allowed = comparison.truth[index].item(), float(comparison.allowed[index])
        # Between the judge's tolerance and the op's error. `rounded_up` adds up to 10% again.
        error = min(math.sqrt(allowed) * math.sqrt(comparison.error[index]), _MARGIN * allowed)
        error = 0.0 if comparison.is_exact else max(error / 1.1, allowed)
        if comparison.span:
            low, high = (float(end[index]) for end in comparison.span)
            right, error = (low + high) / 2, error + (high - low) / 2 / 1.05
        largest = math.inf if comparison.is_exact else format_of(comparison.dtype).max
        if isinstance(right, float) and abs(right) > largest:
            right = math.copysign(math.inf, right)
        yield index, literals.scalar(right), literals.rounded_up(error)
