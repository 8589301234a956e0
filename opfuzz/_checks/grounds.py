"""What a pass rests on: the numbers that a wrong op would have had to get right."""

from dataclasses import dataclass

import torch
from torch import Tensor

from opfuzz._checks.trial import Trial
from opfuzz._oracle.comparison import Comparison
from opfuzz._settings import Judging
from opfuzz._spec import sources
from opfuzz._spec.model import Spec


@dataclass(frozen=True)
class Footing:
    # Whether the op, or a part of it, stands as its own reference.
    is_own: bool
    values_are: str
    caveats: frozenset[str]


def footing_of(spec: Spec, device: torch.device, judging: Judging) -> Footing:
    is_users = bool(sources.files(spec.op))
    is_same = not spec.reference or sources.is_same_call(spec.op, spec.reference)
    is_own = not spec.reference or (is_same and is_users)
    is_own |= bool(spec.loss and not spec.reference_loss)
    is_alone = is_same and not (spec.numpy_reference or spec.reference_loss)
    caveats = {
        "values compared only with the op's own": is_alone and "reference" in spec.checks,
        "the reference calls the op's code": not is_same
        and spec.reference
        and sources.calls(spec.reference, spec.op),
        "values not checked": not spec.checks.keys()
        & {"reference", "sample", "searchsorted", "topk"},
        "within the spec's accuracy": spec.accuracy.absolute or spec.accuracy.relative,
    }
    # Another device or a compiler runs other code, and torch's own in float64 is a truth to go by.
    is_circular = is_alone and is_users and device.type == "cpu" and not judging.compile
    return Footing(
        is_own,
        "own values" if is_circular else "values",
        frozenset(caveat for caveat, holds in caveats.items() if holds),
    )


def count_compared(trial: Trial, check: str, comparison: Comparison) -> None:
    accuracy, count = trial.precision.accuracy, comparison.wrong.numel()
    if comparison.excuses or not comparison.is_all_finite or accuracy.absolute or accuracy.relative:
        truth = comparison.truth
        telling = truth.isfinite() & ~comparison.unjudged
        if (accuracy.absolute or accuracy.relative) and not comparison.is_exact:
            # Elsewhere a result of all zeros would pass.
            telling &= truth.abs() * (1 - accuracy.relative) > accuracy.absolute
        count = int(telling.sum())
    if check == "gradient" and trial.is_own_reference and not comparison.truth.any():
        count = 0
    trial.coverage.evidence["gradients" if check == "gradient" else trial.values_are] += count


def count_property(trial: Trial) -> None:
    """Anything is true of all the elements of an empty output, and little is shown by NaN."""
    outputs = trial.outcome.outputs.values()
    if any(not isinstance(output, Tensor) or output.isfinite().any() for output in outputs):
        trial.coverage.evidence["properties"] += 1
