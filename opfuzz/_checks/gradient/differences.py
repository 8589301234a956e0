"""Checks a gradient against finite differences, where no independent gradient exists."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from opfuzz._checks.common.patterns import off_by
from opfuzz._checks.common.trial import Trial
from opfuzz._checks.gradient import Total
from opfuzz._core.findings import Finding, Kind
from opfuzz._generate.domain import bounds_of
from opfuzz._oracle import aten, slopes
from opfuzz._oracle.reference import Point
from opfuzz._oracle.slopes import ClaimedSlope, Estimate, Line

# Above this, even the finest step can skip over a period or a transition.
_LARGEST = 1e4
# Autograd's formulas, unlike a kernel, are the same at every size, so small cases are enough.
_MOST_ELEMENTS, _MOST_FOR_AUTOGRAD = 2**16, 2**11
_MIXTURES = 24
_STAIRCASE = (
    "In float64 the forward is a staircase, as a cast to float32 or a lookup table makes it. The "
    "backward agrees with its slope across the steps. A 'reference' gives a sharper check."
)


@dataclass(frozen=True)
class Differences:
    trial: Trial
    # The outputs at a point, and the upstream gradient of each.
    function: Callable[[Point], Sequence[Tensor]]
    grad_outputs: Mapping[int, Tensor]
    # The gradients at a point, or None if they cannot be computed there.
    gradients: Callable[[Point], Point | None]
    # The epsilon of the arithmetic that computed the gradients.
    eps: float
    label: Callable[[str], str] = str

    def check(self, gradients: Point) -> bool:
        """`gradients` are those at the case's own inputs. False if nothing could be concluded."""
        point = {name: self.trial.reference.inputs[name] for name in gradients}
        is_autograd = not self.trial.outcome.has_own_backward
        if self.trial.case.elements > (_MOST_FOR_AUTOGRAD if is_autograd else _MOST_ELEMENTS):
            return False
        sizes = [float(x.abs().nan_to_num(0.0, 0.0).max()) for x in point.values() if x.numel()]
        if not sizes or max(sizes) > _LARGEST:
            return False
        suspects = [Finding("gradient", self.label(name), Kind.SLOPE, "") for name in gradients]
        if self.trial.repeats and all(map(self.trial.repeats.has_seen_reason, suspects)):
            return False
        outputs = self.function(point)
        if not all(outputs[index].isfinite().all() for index in self.grad_outputs):
            # A nonfinite output has no slope, but its upstream gradient still reaches the inputs.
            return False
        verdict = self._estimate(point, gradients, seed=0).verdict
        if verdict == "kink" or (verdict == "wrong" and self._may_be_tie(point)):
            point = {
                n: x + 0.03 * v
                for (n, x), v in zip(point.items(), self._direction(point, 9).values())
            }
            if (moved := self.gradients(point)) is None:
                return False
            gradients, verdict = moved, self._estimate(point, moved, seed=0).verdict
        if verdict == "staircase":
            self.trial.coverage.notes.add(_STAIRCASE)
        is_nonfinite = not all(gradient.isfinite().all() for gradient in gradients.values())
        if verdict != "wrong" and not is_nonfinite:
            return verdict in ("match", "staircase")
        if is_autograd and self._has(aten.STAIRS):
            # The stairs may be finer than any step, and autograd gives the slope between their
            # jumps.
            return False
        return (
            sum(
                self._report_if_wrong(point, name, gradient) for name, gradient in gradients.items()
            )
            > 0
        )

    def _may_be_tie(self, point: Point) -> bool:
        """A three-way tie has no kink along any line through it, so differences cannot see it."""
        values = torch.cat([x.real.reshape(-1) for x in point.values()])
        has_equals = len(values.unique()) < len(values)
        return has_equals and self._has(aten.SELECTIONS)

    def _has(self, operators: frozenset[str]) -> bool:
        tape = self.trial.reference.tape
        return bool(tape and tape.has(operators))

    def _report_if_wrong(self, point: Point, name: str, gradient: Tensor) -> bool:
        """Reports this input's gradient if it is wrong along two of three directions."""
        is_nonfinite = not gradient.isfinite().all()
        if is_nonfinite and not self._is_moderate(point):
            return False
        estimates = [
            self._estimate(point, {name: gradient}, seed, is_nonfinite) for seed in (1, 2, 3)
        ]
        wrong = [(seed, r) for seed, r in zip((1, 2, 3), estimates) if r.verdict == "wrong"]
        if len(wrong) < 2 + is_nonfinite or not self._is_linear(point, name, gradient, wrong):
            return False
        seed, estimate = wrong[0]
        direction = self._direction(point, seed)[name]
        claimed = _dot(gradient, direction)
        if is_nonfinite:
            kind, problem = Kind.NONFINITE, "is not finite, though the op is smooth there"
        else:
            kind, problem = Kind.SLOPE, "is wrong" if gradient.any() else "is all zeros"
            problem += f". Along a random direction it gives the slope {claimed:.6g}"
        message = (
            f"The gradient of {self.label(name)} {problem}. Finite differences of the op's "
            f"values give {estimate.slope:.6g}, within {estimate.error:.2g}."
        )
        excess = math.inf if is_nonfinite else abs(claimed - estimate.slope) / estimate.error
        ratios = [
            _dot(gradient, self._direction(point, s)[name]) / r.slope for s, r in wrong if r.slope
        ]
        factors = {
            off_by(ratio, 4)
            for ratio in ratios
            if abs(ratio - 1) > 1e-4 and 0 < abs(ratio) < math.inf
        }
        patterns = tuple(factors) if len(factors) == 1 else ()
        finding = Finding("gradient", self.label(name), kind, message, excess, patterns=patterns)
        weights = {f"{self.label(name)}.grad": direction}
        at = point if self.trial.is_own_reference else None
        total = Total(weights, claimed, estimate.slope, at)
        self.trial.report(finding, evidence=total)
        return True

    def _is_moderate(self, point: Point) -> bool:
        """Whether the true gradient is sure to be within float64's range, if there is one."""
        sizes = [tensor.abs() for tensor in (*point.values(), *self.function(point))]
        inputs = sizes[: len(point)]
        is_tiny = any(((size > 0) & (size < 1e-30)).any() for size in inputs)
        return not is_tiny and all((size < 1e100).all() for size in sizes[len(point) :])

    def _is_linear(
        self, point: Point, name: str, gradient: Tensor, wrong: Sequence[tuple[int, Estimate]]
    ) -> bool:
        """Whether the slope is linear in the direction, which it is not at a median's tie."""
        moves = torch.ones(()) if gradient.isfinite().all() else ~gradient.isfinite()
        directions = torch.stack(
            [self._direction(point, seed)[name] * moves for seed, _ in wrong], -1
        )
        step, error = max(r.step for _, r in wrong), sum(r.error for _, r in wrong)
        for shares in np.random.default_rng(0).uniform(-0.5, 0.5, (_MIXTURES, len(wrong))):
            mixed = directions @ torch.from_numpy(shares).to(directions.dtype)
            expected = sum(share * estimate.slope for share, (_, estimate) in zip(shares, wrong))
            if not abs(slopes.slope_at(self._line(point, {name: mixed}), step) - expected) <= error:
                return False
        return True

    def _estimate(
        self, point: Point, gradients: Point, seed: int, is_nonfinite: bool = False
    ) -> Estimate:
        direction = {n: v for n, v in self._direction(point, seed).items() if n in gradients}
        if is_nonfinite:
            # Move only the elements whose gradient is not finite.
            direction = {n: v * ~gradients[n].isfinite() for n, v in direction.items()}
        terms = torch.cat([_terms(gradients[n], v) for n, v in direction.items()])
        terms = terms if is_nonfinite else terms.nan_to_num(0.0, 0.0, 0.0)
        line = self._line(point, direction)
        centre, accuracy = line(0.0), self.trial.spec.accuracy
        weight = math.hypot(
            *(
                float(grad_output.abs().double().norm())
                for grad_output in self.grad_outputs.values()
            )
        )
        claim = ClaimedSlope(
            slope=float(terms.sum()),
            size=float(terms.nan_to_num(0.0, 0.0, 0.0).norm()),
            relative=16 * self.eps + accuracy.relative,
            absolute=weight * (2.0**-30 + 16 * self.eps**2) + accuracy.absolute * weight * 4,
            is_between_jumps=not self.trial.outcome.has_own_backward or self._is_integral(point),
        )
        return slopes.compare(line, centre, claim)

    def _is_integral(self, point: Point) -> bool:
        outputs = self.function(point)
        return all(
            not outputs[i].is_complex() and not outputs[i].frac().any() for i in self.grad_outputs
        )

    def _line(self, point: Point, direction: Point) -> Line:
        def line(step: float) -> Tensor:
            moved = {n: x + step * direction[n] if n in direction else x for n, x in point.items()}
            try:
                outputs = self.function(moved)
                terms = [_terms(p, outputs[i]) for i, p in self.grad_outputs.items()]
            except Exception:
                # The step left the reference's domain.
                terms = [
                    torch.full((grad_output.numel(),), math.nan)
                    for grad_output in self.grad_outputs.values()
                ]
            return torch.cat(terms)

        return line

    def _direction(self, point: Point, seed: int) -> dict[str, Tensor]:
        """A random direction, scaled to each value so that no step crosses a pole or a bound."""
        spec, case, found = self.trial.spec, self.trial.case, {}
        for index, (name, x) in enumerate(point.items()):
            shape = (*x.shape, 2 if x.is_complex() else 1)
            parts = torch.from_numpy(np.random.default_rng([seed, index]).standard_normal(shape))
            parts.clamp_(-2, 2)
            size = (
                x.abs()
                .nan_to_num(0.0, 0.0)
                .masked_fill(x == 0, 0.0 if spec.tensors[name].values == "weights" else 1.0)
            )
            if not x.is_complex():
                bounds = bounds_of(
                    replace(spec.tensors[name], also=()), case.dtype, case.sizes_with(spec.sizing)
                )
                to_bound = (
                    torch.minimum(x - bounds.low, bounds.high - x).nan_to_num(0.0).clamp(min=0)
                )
                # This near a bound, a step would vanish in the value's last bits.
                size = size.minimum(4 * to_bound).masked_fill(to_bound < 2.0**-26 * x.abs(), 0.0)
            found[name] = size * (torch.view_as_complex(parts) if x.is_complex() else parts[..., 0])
            if spec.tensors[name].values == "positive_definite":
                found[name] = (found[name] + found[name].mH) / 2
        return found


def _terms(a: Tensor, b: Tensor) -> Tensor:
    """The terms of a real inner product. Where either side is 0, the other may be anything."""
    terms = (a.conj() * b).real.double()
    if not terms.sum().isfinite():
        terms = torch.where((a == 0) | (b == 0), 0.0, terms)
    return terms.reshape(-1)


def _dot(a: Tensor, b: Tensor) -> float:
    return float(_terms(a, b).sum())
