"""Aims one recipe: picks a condition, edits the inputs, and checks that the condition holds."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import replace
from random import Random

import torch
from torch import Tensor

from opfuzz._aim.goals import Goal, Target
from opfuzz._aim.graph import Graph, mask_of, recorded
from opfuzz._aim.masks import mask_edits
from opfuzz._aim.sites import Site, sites_of
from opfuzz._aim.solver import Inputs, Prefix, Solver
from opfuzz._core.case import Case, Frozen, same_bits
from opfuzz._core.formats import format_of
from opfuzz._core.layouts import keeping_values
from opfuzz._generate.build import build_case, elements_of, in_domain, repaired
from opfuzz._generate.recipe import Aimed, Recipe
from opfuzz._generate.tensor_input import TensorInput
from opfuzz._oracle.tape import Step, Tape, Undefined
from opfuzz._spec.model import Spec

_MOST_ELEMENTS = 2**16
# The kinds of condition that are tried for one case, and the edits of its masks that are run.
_MOST_KINDS, _MOST_MASKS = 3, 4
# A case is aimed at several elements of one step, each in its own way.
_GOALS_PER_CASE, _RESULTS_PER_GOAL = 3, 2
# Most cases start from ordinary values, as aiming from extreme ones seldom succeeds.
_FROM_ORDINARY = 0.75
# Values of these kinds stay of their kind when some of them move.
_LOOSE_KINDS = (None, "logits", "weights")

# Records the reference on a case.
Record = Callable[[Case], Tape | None]
# An edited case, and whether the condition holds in it.
_Result = tuple[Case, bool]


def aimed(spec: Spec, recipe: Recipe, record: Record) -> Recipe:
    """The recipe with the inputs that it was aimed to. It depends on nothing but the arguments."""
    if not recipe.aim or elements_of(spec, recipe) > _MOST_ELEMENTS:
        return recipe
    drawn, rng = build_case(spec, recipe, alone=True), Random(recipe.data_seed)
    movable, start, case = _movable(spec, drawn), recipe, drawn
    if rng.random() < _FROM_ORDINARY:
        start = _with_ordinary(spec, recipe, movable)
        case = drawn if start == recipe else build_case(spec, start, alone=True)
    if not movable or not (tape := record(case)):
        return recipe
    aimer = _Aimer(spec, case, Graph(tape, movable), movable, record, rng)
    sites = sites_of(aimer.graph)
    conditions = {(site.kind, site.label): False for site in sites}
    kinds = list(dict.fromkeys(site.kind for site in sites))
    edited = None
    for offset in range(min(len(kinds), _MOST_KINDS)):
        site = aimer.pick([s for s in sites if s.kind == kinds[(recipe.aim + offset) % len(kinds)]])
        if result := aimer.solve(site) if site.goal else aimer.mask_a_row(site):
            edited, conditions[site.kind, site.label] = result
            break
    inputs = tuple(
        (name, Frozen.of(operand.values))
        for name, operand in (edited.tensors.items() if edited else ())
        if not same_bits(operand.values, case.tensors[name].values)
    )
    outcome = Aimed(inputs, tuple(conditions.items()), drawn.fingerprint())
    return replace(start if edited else recipe, aimed=outcome)


def _with_ordinary(spec: Spec, recipe: Recipe, names: list[str]) -> Recipe:
    looks = zip([*spec.tensors, None], recipe.looks)
    return replace(
        recipe,
        looks=tuple(("ordinary" if n in names else style, layout) for n, (style, layout) in looks),
    )


def _movable(spec: Spec, case: Case) -> list[str]:
    """Inputs with a structure, such as probabilities, are moved only if there are no others."""
    floats = {
        name: spec.tensors[name]
        for name, operand in case.tensors.items()
        if operand.values.is_floating_point() and operand.values.numel()
        if name not in spec.sizing and spec.tensors[name].values != "mask"
    }
    loose = [n for n, t in floats.items() if t.values in _LOOSE_KINDS and not t.custom_values]
    return loose or list(floats)


class _Aimer:
    def __init__(
        self, spec: Spec, case: Case, graph: Graph, movable: list[str], record: Record, rng: Random
    ) -> None:
        self.graph, self._spec, self._case, self._record, self._rng = graph, spec, case, record, rng
        self._movable = movable
        values = {name: case.tensors[name].values for name in movable}
        self._inputs = Inputs(values, {n: TensorInput.of(spec, case, n).bounds for n in movable})
        self._dtype = format_of(next(iter(values.values())).dtype)

    def pick(self, sites: list[Site]) -> Site:
        """Each label is as likely, however many steps of a loop have it."""
        label = self._rng.choice(list(dict.fromkeys(site.label for site in sites)))
        return self._rng.choice([site for site in sites if site.label == label])

    def solve(self, site: Site) -> _Result | None:
        assert site.goal
        inputs, rng = self._inputs, self._rng
        is_exact, bits = rng.random() < site.exact_share, rng.choice([1, 2, 3])
        start = inputs.snapped(inputs.start, bits) if is_exact else inputs.start
        prefix = Prefix(self.graph.tape, site.step, inputs, site.skipped)
        point, goals = start, list[Goal]()
        for _ in range(_GOALS_PER_CASE):
            try:
                operands = prefix(point) if goals or is_exact else recorded(site.step)
            except Undefined:
                return None
            if not (goal := site.goal(Target(site.step, operands, rng, is_exact, self._dtype))):
                break
            goals.append(goal)
            solver = Solver(prefix, inputs, goal, rng)
            point = solver.solve_exactly(point, bits) if is_exact else solver.solve(point)
            # With few results, a further goal would undo this one.
            has_room = site.step.results[0].data.numel() >= _RESULTS_PER_GOAL * len(goals)
            if not (solver.has_met and has_room):
                break
        if not goals or not (case := self._with(inputs.split(point))):
            return None
        if not (final := self._operands_in(case, site.step, prefix)):
            return None
        is_reached = any(goal.residual(final).abs() <= goal.slack for goal in goals)
        has_moved = not torch.equal(point.nan_to_num(), start.nan_to_num())
        return (case, is_reached) if is_reached or has_moved else None

    def _operands_in(self, case: Case, step: Step, prefix: Prefix) -> list[Tensor] | None:
        """The tape will do, unless the reference may branch on values or gets other inputs."""
        others = case.tensors.keys() - self._movable
        is_repaired = any(case.tensors[n] is not self._case.tensors[n] for n in others)
        if self.graph.tape.has_gaps or is_repaired:
            again = self._rerun(case, step)
            return recorded(again) if again else None
        try:
            return prefix(Inputs.joined([case.tensors[name].values for name in self._movable]))
        except Undefined:
            return None

    def mask_a_row(self, site: Site) -> _Result | None:
        position = self.graph.masked_argument(site.step)
        assert position is not None

        def has_masked_row(step: Step | None) -> bool:
            return bool(step and mask_of(step, position, recorded(step)).all(-1).any())

        if has_masked_row(site.step):
            return self._case, True
        cases = filter(None, map(self._with, mask_edits(self._spec, self._case, self._rng)))
        for case in itertools.islice(cases, _MOST_MASKS):
            if has_masked_row(self._rerun(case, site.step)):
                return case, True
        return None

    def _with(self, values: Mapping[str, Tensor]) -> Case | None:
        """None if the spec does not allow the case with these values."""
        spec, case = self._spec, self._case
        for name, new in values.items():
            old, support = case.tensors[name], spec.tensors[name].support
            case = case.with_operand(name)(
                keeping_values(new.to(old.values.dtype), old.layout, *support)
            )
        case = repaired(spec, case)
        return case if in_domain(spec, case) else None

    def _rerun(self, case: Case, step: Step) -> Step | None:
        """The same step in a new run of the reference, if that has it."""

        def form(own: Step) -> object:
            return own.number, own.operator, [value.layout[0] for value in own.operands]

        tape = self._record(case)
        steps = (other for other in tape.steps if other.number == step.number) if tape else ()
        return next((other for other in steps if form(other) == form(step)), None)
