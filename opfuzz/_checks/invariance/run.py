"""Compares the result of a case with those of its parts."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from opfuzz._checks.common.trial import Trial
from opfuzz._checks.invariance.parts import Part, parts_of
from opfuzz._checks.reference import run as reference
from opfuzz._core.case import Case, dtype_name, first_index, is_differentiable, is_inexact, widen
from opfuzz._core.errors import describe
from opfuzz._core.findings import Finding, Kind
from opfuzz._core.formats import FLOAT32, format_of
from opfuzz._core.layouts import keeping_values
from opfuzz._core.preview import at, number
from opfuzz._execute.call import Runner
from opfuzz._execute.outcome import Outcome
from opfuzz._export import literals
from opfuzz._export.claim import Claim
from opfuzz._generate.recipe import support_of
from opfuzz._oracle.comparison import Comparison, distance
from opfuzz._oracle.probe import MARGIN
from opfuzz._oracle.sums import finite_size
from opfuzz._spec.model import Invariance, Spec

_PROBES = 8
_NOTHING = "no case had a part that the spec allows, with an output that matches one of the whole"


@dataclass(frozen=True)
class _Difference:
    part: Part
    # By input, the position of the earlier call's output that it takes.
    carried: Mapping[str, int]
    # None if the part's call raised.
    position: int | None = None
    in_whole: tuple[int, ...] = ()
    in_part: tuple[int, ...] = ()
    tolerance: float = 0.0


def check(trial: Trial, runner: Runner, origin: str) -> None:
    for invariance in trial.spec.invariances:
        name, test = f"invariance of {invariance.kind}", _Test(trial, runner, invariance)
        trial.coverage.not_run[name] = _NOTHING
        found = next(filter(None, map(test, parts_of(trial.spec, trial.case, invariance))), None)
        if test.compared or found:
            # Without a reference, these are the only elements that are judged.
            trial.count(name, 0 if trial.compared or trial.coverage.large else test.compared)
            trial.count("invariant", 0)
            trial.judged.add(("invariant", invariance.kind))
            trial.count_property()
        if found:
            finding = Finding("invariant", invariance.kind, Kind.VARIES, found[0])
            trial.report(finding, None, found[1], origin)


class _Test:
    def __init__(self, trial: Trial, runner: Runner, invariance: Invariance) -> None:
        self._trial, self._runner, self._invariance = trial, runner, invariance
        self.compared = 0
        self._whole: Outcome | None = trial.outcome if trial.outcome.gradients is None else None
        # By label, how far a rounding of the inputs moves the op's result.
        self._moves: dict[str, Tensor] = {}

    @property
    def whole(self) -> Outcome:
        """Without gradients, as the parts are. An op may take another path for those."""
        self._whole = self._whole or self._runner.forward(self._trial.case)
        return self._whole

    def __call__(self, part: Part) -> tuple[str, _Difference] | None:
        calls: list[tuple[Part, Outcome, Mapping[str, int]]] = []
        carried = self._carried() if part.before else {}
        if part.before:
            first = self._runner.forward(part.before.case)
            calls.append((part.before, first, {}))
            part = part if first.error else self._with_state(part, first, carried)
        calls.append((part, self._runner.forward(part.case), carried))
        for own, outcome, given in calls:
            if outcome.error:
                message = f"The op raised {describe(outcome.error)} {own.words}."
                return message, _Difference(own, given)
            for position, (label, output) in enumerate(outcome.outputs.items()):
                if own is part or position not in carried.values():
                    difference = _Difference(own, given, position)
                    if found := self._compare(difference, label, output):
                        return found
        return None

    def _carried(self) -> dict[str, int]:
        """A state is carried in place, or else the states are the last outputs, in their order."""
        labels, states = list(self.whole.outputs), self._invariance.tensors
        written = {name: labels.index(label) for label, name in self.whole.in_place.items()}
        carried = {name: position for name, position in written.items() if name in states}
        returned = [name for name in states if name not in carried]
        others = [position for position in range(len(labels)) if position not in written.values()]
        if len(others) < len(returned):
            raise self._invariance.place.error("the op returns no final state to carry over.")
        return carried | dict(zip(returned[::-1], others[::-1]))

    def _with_state(self, part: Part, first: Outcome, carried: Mapping[str, int]) -> Part:
        spec, inputs = self._trial.spec, dict(part.case.inputs)
        for name, position in carried.items():
            label, state = list(first.outputs.items())[position]
            tensor, operand = spec.tensors[name], part.case.tensors.get(name)
            wanted, given = tensor.dtype or part.case.dtype, dtype_name(state.dtype)
            if given != wanted or (operand and operand.shape != state.shape):
                raise self._invariance.place.error(
                    f"{label} is {given} {list(state.shape)}, which does not fit '{name}'. Give "
                    f"that input the dtype and the shape of the final state."
                )
            inputs[name] = keeping_values(
                state, operand.layout if operand else "contiguous", *tensor.support
            )
        return replace(part, case=replace(part.case, inputs=inputs))

    def _compare(self, own: _Difference, label: str, got: object) -> tuple[str, _Difference] | None:
        whole = self.whole.outputs.get(label)
        if not (isinstance(got, Tensor) and isinstance(whole, Tensor) and got.numel()):
            return None
        is_state = own.position in own.carried.values()
        if (indices := self._indices(own.part, label, got, whole, is_state)) is None:
            return None
        self.compared += got.numel()
        places = np.ix_(*indices)
        expected, pasted = widen(whole), widen(whole).clone()
        pasted[places] = widen(got)
        error = distance(pasted, expected)
        wrong = (error > 0) | ((pasted != expected) & (not whole.is_floating_point()))
        if wrong.any() and not self._invariance.is_exact:
            wrong &= ~self._is_rounding(label, pasted.to(whole.dtype), error)
        if not wrong.any():
            return None
        index = first_index(wrong & (error == error[wrong].max()))
        in_part = tuple(list(along).index(i) for along, i in zip(indices, index))
        one, other = (number(t[index].item(), whole.dtype) for t in (expected, pasted))
        message = (
            f"{int(wrong.sum())} of {got.numel()} elements differ {own.part.words}. "
            f"{at(label, index)} is {one} in the whole call, and then {other}."
        )
        tolerance = 0.0 if self._invariance.is_exact else float(error[index].nan_to_num(0, 0)) / 4
        return message, replace(own, in_whole=index, in_part=in_part, tolerance=tolerance)

    def _indices(
        self, part: Part, label: str, got: Tensor, whole: Tensor, is_state: bool
    ) -> list[Sequence[int]] | None:
        """For each axis, where the part's output lies in the whole. None if that is unclear."""
        if got.dim() != whole.dim():
            return None
        indices: list[Sequence[int]] = [range(size) for size in whole.shape]
        dims, written = self._trial.case.dims, self.whole.in_place.get(label)
        if self._invariance.kind == "pages":
            for axis in (
                self._trial.spec.tensors[written].axes(self._invariance.dim) if written else ()
            ):
                indices[axis] = part.picks[self._invariance.dim].tolist()
            return indices if got.shape == whole.shape else None
        for axis, (size, full) in enumerate(zip(got.shape, whole.shape)):
            if size != full:
                fitting = [
                    p for dim, p in part.picks.items() if (len(p), dims[dim]) == (size, full)
                ]
                if len({int(picks[0]) for picks in fitting}) != 1:
                    return None
                indices[axis] = fitting[0].tolist()
        # An output with none of the cut dims, such as a mean or a shared cache, is of all parts.
        return indices if is_state or got.shape != whole.shape else None

    def _is_rounding(self, label: str, pasted: Tensor, error: Tensor) -> Tensor:
        """Where the part's result is as right as the whole's has to be."""
        trial, allowed = self._trial, torch.zeros_like(error, dtype=torch.bool)
        truths = {own: c.truth for own, c in trial.compared.items() if own in trial.outcome.outputs}
        if trial.coverage.large:
            # Only slices were compared, and their truths are gone.
            values = trial.run_reference(trial.reference.expression, trial.reference.values)
            truths = dict(zip(trial.outcome.outputs, values))
        if "reference" in trial.spec.checks and label in truths:
            comparisons = [
                Comparison(pasted if own == label else truth, truth, trial.precision)
                for own, truth in truths.items()
            ]
            reference.settle(trial, comparisons)
            allowed = ~comparisons[list(trial.outcome.outputs).index(label)].wrong
            # The reference does not round the state at the cut.
            states = (trial.spec.tensors[name] for name in self._invariance.tensors)
            is_half = any((t.dtype or trial.case.dtype).endswith("16") for t in states)
            if allowed.all() or not (self._invariance.kind == "pieces" and is_half):
                return allowed
        return allowed | (error <= self._tolerance(label)) | (error.isinf() & self._may_overflow())

    def _may_overflow(self) -> bool:
        """Whether a sum of the inputs' products can overflow, as it then may in one order only."""
        case, precision = self._trial.case, self._trial.precision
        tensors = [o.values for o in case.tensors.values() if is_inexact(o.values)]
        product = math.prod(max(float(finite_size(t).max()), 1.0) for t in tensors if t.numel())
        return product * max(case.dims.values(), default=1) > precision.work.max

    def _tolerance(self, label: str) -> Tensor:
        """With no reference, the op itself shows how far a rounding of its inputs moves it."""
        precision, whole = self._trial.precision, self.whole.outputs[label]
        for index in range(0 if self._moves else _PROBES):
            nudged = self._runner.forward(
                _nudged(self._trial.spec, self._trial.case, index)
            ).tensors
            for own, exact in self.whole.tensors.items():
                if own in nudged and nudged[own].shape == exact.shape:
                    moved = distance(widen(nudged[own]), widen(exact))
                    self._moves[own] = moved.maximum(self._moves.get(own, moved))
        if label not in self._moves:
            return torch.tensor(torch.inf)
        # Sums in another order differ by more, the more terms they have.
        longest = max(self._trial.case.dims.values(), default=1)
        growth = 1 + longest / 64 * FLOAT32.unit / (precision.half or FLOAT32).unit
        tolerance = self._moves[label] * (MARGIN * growth)
        if not whole.is_floating_point():
            return tolerance
        size = widen(whole).abs().nan_to_num(torch.inf)
        floor = precision.floor(whole.dtype) + precision.accuracy.absolute
        return tolerance + size * precision.relative(whole.dtype) + floor


def _nudged(spec: Spec, case: Case, index: int) -> Case:
    """Moves each floating input by about one rounding. The first time, all move the same way."""
    rng = np.random.default_rng(index)
    for name, operand in case.tensors.items():
        if is_differentiable(values := operand.values):
            signs = torch.from_numpy(np.asarray(rng.integers(-1, 2, operand.shape)))
            eps = max(format_of(values.dtype).eps, FLOAT32.eps)
            moved = (widen(values) * (1 + eps * (signs.double() if index else -1))).to(values.dtype)
            case = case.with_operand(name)(
                keeping_values(moved, operand.layout, *support_of(spec, name))
            )
    return case


def assertion(claim: Claim) -> Iterator[str]:
    calls, found = claim.calls, claim.evidence
    if found.position is not None:
        yield from calls.forward(claim.case)
        yield f"kept = {at(calls.output(found.position), found.in_whole)}.item()"
    if found.part.before:
        yield from (*calls.inputs(found.part.before.case), *calls.forward(found.part.before.case))
        yield f"used = [{', '.join(map(calls.output, found.carried.values()))}]"
    yield from calls.inputs(found.part.case)
    yield from (f"{calls.name(name)} = used[{i}]" for i, name in enumerate(found.carried))
    yield from calls.forward(found.part.case)
    if found.position is not None:
        element = at(calls.output(found.position), found.in_part)
        yield f"expect({element}, kept, {literals.rounded_up(found.tolerance)})"
