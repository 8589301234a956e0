"""Principle 5: if rounding leaves a nonlinear step no correct digit, its error has no bound."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from opfuzz._oracle import aten
from opfuzz._oracle.probe import Probe
from opfuzz._oracle.rounding import Rounding
from opfuzz._oracle.taint import UNKNOWN, Seeds
from opfuzz._oracle.tape import Step, Value

_PROBES, _GAIN = 6, 4.0
_LINEAR = aten.ADDS | aten.TRANSFORMS | {"mul", "rsub", "sqrt", "prod", "cumprod"}
# These results scale other values, so their relative error counts however small they are. For the
# others, such as `log` or `sin`, an error counts only relative to 1 or more.
_FACTORS = frozenset({"exp", "exp2", "reciprocal", "rsqrt", "pow", "div"})


def ill_conditioned(rounding: Rounding, same_formula: bool) -> Seeds:
    """Finds such steps, as in a softmax of scores near 1e9, or a norm of a constant row of 1e10."""
    unstable: dict[Value, Tensor] = {}
    for index in range(min(_PROBES, rounding.precision.probes)):
        _ConditionProbe(
            rounding, index, _GAIN, same_formula, has_half=False, unstable=unstable
        ).run()
    return {value: mask.to(torch.uint8) * UNKNOWN for value, mask in unstable.items()}


@dataclass
class _ConditionProbe(Probe):
    unstable: dict[Value, Tensor] = field(default_factory=dict)

    def compute(self, step: Step, operands: list[Tensor]) -> Sequence[Tensor]:
        results, value = step.call(operands), step.results[0]
        is_product = step.name == "pow" and not isinstance(step.args[1], Value) and step.args[1] > 0
        is_solver = step.name in aten.SOLVERS
        is_linear = (
            step.name in _LINEAR or self.rounding.terms(step) or aten.RESAMPLING.search(step.name)
        )
        if is_linear or is_product or not step.floats:
            return results
        exact, moved = value.data, results[0]
        if step.name == "div":
            if not isinstance(step.args[1], Value):
                return results
            exact, moved = step.args[1].data, operands[-1]
        size = exact.abs()
        if is_solver and size.dim() > 1 and size.numel():
            size = size.amax((-2, -1), keepdim=True)
        if step.name == "_linalg_det":
            # A determinant is a sum of products, so its error has a bound while it is finite.
            size = torch.full_like(exact.abs(), self.rounding.work.max)
        is_factor = is_solver or step.name in _FACTORS
        floor = self.rounding.work.tiny if is_factor else 1.0
        mask = ~((moved - exact).abs() <= size.clamp(min=floor) / 4) & exact.isfinite()
        if mask.any():
            self.unstable[value] = mask.expand(value.layout[0]) | self.unstable.get(value, False)
        return results
