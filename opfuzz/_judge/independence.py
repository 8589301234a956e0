"""How far a spec's checks are independent of the op, and so how much a pass shows."""

from dataclasses import dataclass

import torch

from opfuzz._config.settings import Judging
from opfuzz._spec import sources
from opfuzz._spec.model import Spec


@dataclass(frozen=True)
class Independence:
    # Whether the op, or a part of it, is its own reference.
    is_own: bool
    # The key of `Coverage.evidence` under which compared values are counted.
    evidence_key: str
    caveats: frozenset[str]


def independence_of(spec: Spec, device: torch.device, judging: Judging) -> Independence:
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
        & {"reference", "sample", "searchsorted", "topk", "distribution"},
        "within the spec's accuracy": spec.accuracy.absolute or spec.accuracy.relative,
    }
    # Comparing the op with itself is circular only for the user's code, run eagerly on the CPU.
    # Another device or a compiler runs other code, and torch's own float64 ops can be trusted.
    is_circular = is_alone and is_users and device.type == "cpu" and not judging.compile
    if spec.partial and spec.reference:
        # There the reference is the truth by definition, so an op that is the same code is right.
        is_own = is_circular = False
    return Independence(
        is_own,
        "own values" if is_circular else "values",
        frozenset(caveat for caveat, holds in caveats.items() if holds),
    )
