"""Errors that are the user's to fix. They are shown as one message, never as a traceback."""

import difflib
from collections.abc import Iterable


class OpfuzzError(Exception):
    """Bad input: a flag, a device, a spec or a case."""


class SpecError(OpfuzzError):
    """A mistake in a spec, or in code that it names."""


class NeedsGpu(SpecError):
    """The op refuses the CPU."""


class CaseError(OpfuzzError):
    """A saved case that cannot be read, or that no longer fits its spec."""


class JudgeError(OpfuzzError):
    """A bug in opfuzz itself, which says nothing about the op."""


class Unsupported(OpfuzzError):
    """The spec cannot be tested in this dtype, which is therefore skipped."""


class NoRoom(OpfuzzError):
    """The device has no memory for one more process."""


def suggest(word: str, valid: Iterable[str]) -> str:
    """A sentence that names the nearest valid word, or lists a few when none is near."""
    by_lower = {option.lower(): option for option in valid}
    if nearest := difflib.get_close_matches(word.lower(), by_lower, n=1):
        return f" Did you mean '{by_lower[nearest[0]]}'?"
    return f" Choose from: {', '.join(by_lower.values())}." if 0 < len(by_lower) <= 20 else ""


def describe(error: BaseException) -> str:
    """An exception's type and the start of its text, on one line."""
    text = " ".join(str(error).split())
    text = text if len(text) <= 300 else text[:300] + "..."
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
