"""The heading of an exported script, and where the script may go."""

from pathlib import Path

from opfuzz._core.errors import OpfuzzError
from opfuzz._core.results import Script, device_line
from opfuzz._report.escape import visible

HEADING = "# Written by opfuzz. This fails while the fault is there."


def with_heading(script: Script) -> str:
    comments = (
        f"{script.spec} in {script.dtype}, on {device_line(script.environment)}:",
        script.message,
    )
    # Python reads an encoding from the first two lines, so no text from the case goes there.
    return f"{HEADING}\n#\n" + "".join(f"# {visible(line)}\n" for line in comments) + script.source


def check_overwritable(path: Path) -> None:
    """Only an empty file or an earlier export may be overwritten."""
    try:
        with path.open("rb") as file:
            if file.read(len(HEADING)) not in (HEADING.encode(), b""):
                raise OpfuzzError(f"--export: {path} exists, and is not an exported script.")
    except FileNotFoundError:
        return
    except OSError as error:
        raise OpfuzzError(f"--export: {path} cannot be written: {error.strerror}.") from None
