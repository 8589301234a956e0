"""The sentences that say what a failure depends on, and whether two failures agree in them.

Reports read these back from JSON, so nothing here needs torch.
"""

import re
from collections.abc import Sequence

from opfuzz._core.results import PASSES_WHEN

Cause = tuple[str, ...]

_NEEDS = "Fails in this way only when"
_WITH = ", with "


def passes_when(name: str, limit: int, others: Sequence[str] = ()) -> str:
    return f"{PASSES_WHEN} {name} <= {limit}{_WITH + listed(others) if others else ''}."


def needs(name: str, limit: int) -> str:
    """In place of `passes_when`, if the op fails in another way below the limit."""
    return f"{_NEEDS} {name} > {limit}."


def listed(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def unconditional(cause: Cause) -> Cause:
    """Without the bounds that hold only for the sizes at which shrinking happened to end."""
    return _gist(tuple(sentence for sentence in cause if _WITH not in sentence))


def is_bounded(cause: Cause) -> bool:
    """Whether the cause is nothing but limits on sizes."""
    return bool(cause) and all(sentence.startswith(PASSES_WHEN) for sentence in _gist(cause))


def shared(one: Cause, other: Cause) -> Cause | None:
    """What both depend on, which may be nothing. None if they depend on different things."""
    for simplify in (_gist, unconditional):
        if simplify(one) == simplify(other):
            return simplify(one)
    return None


def _gist(cause: Cause) -> Cause:
    """Only each sentence's main claim. The rest can differ between dtypes for the same fault."""
    plain = (re.sub(rf"^{_NEEDS} (\S+) >", rf"{PASSES_WHEN} \1 <=", sentence) for sentence in cause)
    return tuple(re.split(rf"{_WITH}|\. |\.$", sentence)[0] for sentence in plain)
