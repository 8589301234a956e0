"""Calls the op again with garbage in the unused elements, and compares the two results."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from opfuzz._checks.common.trial import Trial
from opfuzz._checks.unused import garbage
from opfuzz._checks.unused.garbage import Masks
from opfuzz._core.case import Case, first_index, widen
from opfuzz._core.errors import describe
from opfuzz._core.findings import Finding, Kind
from opfuzz._core.preview import at, number
from opfuzz._execute import device as devices
from opfuzz._execute.call import Runner
from opfuzz._execute.outcome import Outcome
from opfuzz._export import literals
from opfuzz._export.claim import Claim
from opfuzz._oracle.comparison import distance
from opfuzz._oracle.probe import MARGIN

# An op with atomics varies from call to call, so a difference must show in this many calls.
_ROUNDS = 6
_ALL_READ = (
    "no element was seen that the reference does not read. Multiplying by 0 counts as a read. "
    "Give 'unused' a mask in place of true"
)
_WRONG_MASK = "The reference depends on them too. The mask must be true only at unused elements."


@dataclass(frozen=True)
class _Effect:
    """What garbage does to a call."""

    words: str
    # For a changed result: its label, one of the changed elements, and how far that moved.
    label: str = ""
    index: tuple[int, ...] = ()
    error: float = 0.0


@dataclass(frozen=True)
class _Evidence:
    dirty: Case
    effect: _Effect


def check(trial: Trial, runner: Runner, origin: str) -> None:
    masks = garbage.unused_masks(trial.spec, trial.case, trial.reference)
    for name in trial.case.tensors:
        if name in masks:
            trial.count(f"unused {name}", 0)
            trial.judged.add(("memory", f"unused {name}"))
        elif unused := trial.spec.tensors[name].unused:
            why = _ALL_READ if unused is True else "its mask marked no element"
            trial.coverage.not_run[f"unused {name}"] = why
    if not (found := _Experiment(trial, runner).culprit(masks)):
        return
    name, mask, effect = found
    value = garbage.garbage_for(trial.spec, trial.case, name)
    others = f" and {int(mask.sum()) - 1} more" * (int(mask.sum()) > 1)
    message = (
        f"The result depends on unused elements. With {number(value.item(), value.dtype)} in "
        f"{at(name, first_index(mask))}{others}, {effect.words}."
    )
    evidence = _Evidence(garbage.with_garbage(trial.spec, trial.case, {name: mask}), effect)
    finding = Finding("memory", f"unused {name}", Kind.UNUSED, message)
    if trial.explains and garbage.reference_needs(trial.spec, name, mask, trial.reference):
        finding = replace(finding, notes=(_WRONG_MASK,))
    trial.report(finding, None, evidence, origin)


def explain(trial: Trial, runner: Runner) -> None:
    """A wrong result may come from reading valid values where the reference reads none."""
    wrong = [entry for entry in trial.reported if entry.finding.is_mismatch]
    if not (wrong and trial.explains) or trial.outcome.error:
        return
    masks = garbage.unused_masks(trial.spec, trial.case, trial.reference)
    # An integer's garbage could crash the op, and so hide the finding.
    masks = {n: m for n, m in masks.items() if trial.case.tensors[n].values.is_floating_point()}
    if found := _Experiment(trial, runner).culprit(masks):
        note = f"It depends on unused elements, such as {at(found[0], first_index(found[1]))}."
        for entry in wrong:
            entry.finding = replace(entry.finding, notes=(*entry.finding.notes, note))


class _Experiment:
    def __init__(self, trial: Trial, runner: Runner) -> None:
        self._trial, self._runner = trial, runner
        self._clean = {label: widen(t) for label, t in trial.outcome.tensors.items()}
        # By label, the furthest that a repeat of the clean call moved any element.
        self._noise = dict.fromkeys(self._clean, 0.0)

    def culprit(self, masks: Masks) -> tuple[str, Tensor, _Effect] | None:
        """A tensor, and as few of its unused elements as change the result."""
        trial = self._trial
        if not (masks and (effect := self._effect(masks))):
            return None
        if effect.label and not self._is_repeatable(masks):
            return None
        if not garbage.reference_agrees(trial.spec, trial.case, masks, trial.reference):
            return None
        for name, mask in masks.items():
            if own := self._effect({name: mask}):
                return (
                    self._narrowed(name, mask, own) if trial.seeks_patterns else (name, mask, own)
                )
        name = next(iter(masks))
        return name, masks[name], effect

    def _is_repeatable(self, masks: Masks) -> bool:
        for _ in range(_ROUNDS):
            again = self._run(replace(self._trial.case, earlier=(), between=())).tensors
            for label, clean in self._clean.items():
                if label in again and clean.numel():
                    moved = float(distance(widen(again[label]), clean).max())
                    self._noise[label] = max(self._noise[label], moved)
        return all(self._effect(masks) for _ in range(_ROUNDS))

    def _narrowed(self, name: str, mask: Tensor, effect: _Effect) -> tuple[str, Tensor, _Effect]:
        is_broadcast = 0 in self._trial.case.tensors[name].strides
        while (count := int(mask.sum())) > 1 and not is_broadcast:
            first = mask & (mask.flatten().cumsum(0).view(mask.shape) <= count // 2)
            for half in (first, mask & ~first):
                if own := self._effect({name: half}):
                    mask, effect = half, own
                    break
            else:
                break
        return name, mask, effect

    def _run(self, case: Case) -> Outcome:
        has_backward = self._trial.outcome.gradients is not None
        return self._runner.run(case) if has_backward else self._runner.forward(case)

    def _effect(self, masks: Masks) -> _Effect | None:
        spec, case = self._trial.spec, self._trial.case
        outcome = self._run(dirty := garbage.with_garbage(spec, case, masks))
        if outcome.error:
            # The judge reports a device that is unusable.
            is_usable = not devices.sticky_error(self._runner.device)
            return _Effect(f"the op raised {describe(outcome.error)}") if is_usable else None
        for name, (_, outside) in outcome.changed_elements.items():
            if outside > self._trial.outcome.changed_elements.get(name, (0, 0))[1]:
                return _Effect(f"the op wrote outside {name}")
        for label, clean in self._clean.items():
            got = outcome.tensors.get(label)
            if got is None or got.shape != clean.shape:
                return _Effect(f"{label} is missing, or has another shape")
            if label.endswith(".grad"):
                ignored, result = masks.get(label.removesuffix(".grad")), widen(got)
                result = result if ignored is None else clean.where(ignored, result)
            else:
                result = garbage.restored(spec, case, dirty, masks, clean, got)
            error = distance(result, clean)
            if (wrong := error > MARGIN * self._noise[label]).any():
                index = first_index(wrong & (error == error.max()))
                new, old = (number(t[index].item(), got.dtype) for t in (result, clean))
                words = f"{at(label, index)} is {new}, and not {old}"
                return _Effect(words, label, index, float(error[index]))
        return None


def assertion(claim: Claim) -> Iterator[str]:
    dirty, effect = claim.evidence.dirty, claim.evidence.effect
    name = claim.finding.subject.removeprefix("unused ")
    changed = (
        distance(widen(dirty.tensors[name].values), widen(claim.case.tensors[name].values)) > 0
    )
    element = at(claim.reach(effect.label), effect.index) if effect.label else None
    if element:
        yield from claim.call()
        yield f"kept = {element}.item()"
        yield from claim.calls.inputs(claim.case)
    if int(changed.sum()) == 1:
        index = first_index(changed)
        value = literals.scalar(dirty.tensors[name].values[index].item())
        yield f"{at(claim.calls.name(name) + '.data', index)}.fill_({value})"
    else:
        yield from claim.calls.inputs(dirty)
    yield from claim.call()
    if element:
        error = 0.0 if effect.error == torch.inf else effect.error / 4
        yield f"expect({element}, kept, {literals.rounded_up(min(error, 1.0))})"
