"""Commands for the user to paste into a shell."""

import shlex
from pathlib import Path

from opfuzz._core.given import is_object
from opfuzz._core.results import Failure, Target
from opfuzz._report.escape import visible
from opfuzz._spec.find import is_bundled, specs_under

DEFAULT_SPECS = Path("specs")


def command(verb: str, case: Path, op: str | None, specs: Path | None, *more: str) -> str:
    words = ["opfuzz", verb, _argument(case)]
    if specs and specs != DEFAULT_SPECS:
        words += ["--specs", _argument(specs)]
    if op is not None:
        words += ["--op", op]
    return " ".join(map(_quoted, [*words, *more]))


def replay_command(case: Path, op: str | None, specs: Path | None, device: str = "auto") -> str:
    flags = [] if device == "auto" else ["--device", device]
    return command("replay", case, op, specs, *flags)


def replay_of(failure: Failure, target: Target, device: str) -> str | None:
    """None if it was not saved, or if its op or its spec exists only in a Python program."""
    if not failure.case or target.is_dict or is_object(target.op):
        return None
    needs_specs = not (is_bundled(target.path) or _is_found_by_default(target.path.resolve()))
    return replay_command(failure.case, target.op, target.path if needs_specs else None, device)


def _is_found_by_default(path: Path) -> bool:
    """Whether replay finds this spec without --specs.

    Replay skips hidden folders, and identifies a spec only by its name and its folder's name.
    """
    if not path.is_relative_to(DEFAULT_SPECS.resolve()):
        return False
    found = {other.resolve() for other in specs_under(DEFAULT_SPECS) if other.stem == path.stem}
    # A merged report may name a spec that only another machine has.
    return not path.exists() or {p for p in found if p.parent.name == path.parent.name} == {path}


def _argument(path: Path) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)


def _quoted(word: str) -> str:
    """A word with control characters is written in the shell's $'...' form."""
    if visible(word) == word:
        return shlex.quote(word)
    data = word.encode(errors="surrogateescape" if _has_raw_bytes(word) else "backslashreplace")
    escaped = (chr(b) if 32 <= b < 127 and chr(b) not in "'\\" else f"\\x{b:02x}" for b in data)
    return f"$'{''.join(escaped)}'"


def _has_raw_bytes(word: str) -> bool:
    """Whether its surrogates all stand for bytes of a file name that is not UTF-8."""
    return all("\udc80" <= c <= "\udcff" for c in word if "\ud800" <= c <= "\udfff")
