"""Commands for the user to paste into a shell."""

import shlex
from pathlib import Path

from opfuzz._results import Target
from opfuzz._spec.find import is_bundled

DEFAULT_SPECS = Path("specs")


def replay_command(case: Path, op: str | None, specs: Path | None, device: str = "auto") -> str:
    words = ["opfuzz", "replay", _argument(case)]
    words += ["--specs", _argument(specs)] if specs and specs != DEFAULT_SPECS else []
    words += ["--op", op] if op is not None else []
    words += ["--device", device] if device != "auto" else []
    return shlex.join(words)


def specs_for(target: Target) -> Path | None:
    """What --specs must be for replay to find this spec. None if the default will do."""
    path = target.path
    is_found = is_bundled(path) or path.resolve().is_relative_to(DEFAULT_SPECS.resolve())
    return None if is_found else path


def _argument(path: Path) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)
