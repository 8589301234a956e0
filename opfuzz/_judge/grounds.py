"""What a pass rests on: the numbers that a wrong op would have had to get right."""

from dataclasses import dataclass

import torch

from opfuzz._config.settings import Judging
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
