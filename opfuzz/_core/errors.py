"""Errors that are the user's to fix. They are shown as one message, never as a traceback."""

import difflib
import re
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path

_OURS, _STANDARD_LIBRARY = Path(__file__).parents[1], Path(traceback.__file__).parent
_LIBRARY = re.compile(r"^<|-packages/(torch|triton|numpy|scipy)/")


class OpfuzzError(Exception):
    """Bad input: a flag, a device, a spec or a case."""


class SpecError(OpfuzzError):
    """A mistake in a spec, or in code that it names."""


class NeedsGpu(SpecError):
    """The op refuses the CPU."""


class ReferenceRaised(SpecError):
    """The reference rejects a case that the spec allows."""


class CaseError(OpfuzzError):
    """A saved case that cannot be read, or that no longer fits its spec."""


class JudgeError(OpfuzzError):
    """A bug in opfuzz itself, which says nothing about the op."""


class Unsupported(OpfuzzError):
    """The spec cannot be tested in this dtype, which is therefore skipped."""


class DeviceFullError(OpfuzzError):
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


def is_library_file(filename: str) -> bool:
    """Whether it belongs to opfuzz, to Python, or to a library that ops are built on."""
    path = Path(filename)
    is_standard = path.is_relative_to(_STANDARD_LIBRARY) and "-packages" not in filename
    is_ours = path.is_relative_to(_OURS) and not path.is_relative_to(_OURS / "_bundled")
    # One that was built from source can be anywhere.
    homes = (getattr(sys.modules.get(name), "__path__", ()) for name in ("torch", "triton"))
    is_built = any(path.is_relative_to(folder) for home in homes for folder in home)
    return is_standard or is_ours or is_built or bool(_LIBRARY.search(filename))


def users_frame(error: BaseException) -> traceback.FrameSummary | None:
    """The innermost frame of the traceback that is in the user's code."""
    frames = reversed(traceback.extract_tb(error.__traceback__))
    return next((frame for frame in frames if not is_library_file(frame.filename)), None)


def describe_with_line(error: BaseException) -> str:
    frame = users_frame(error)
    return describe(error) + (f" (at {Path(frame.filename).name}:{frame.lineno})" if frame else "")
