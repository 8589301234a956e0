"""Where an exported script goes."""

from pathlib import Path

from opfuzz._errors import OpfuzzError

HEADING = "# Written by opfuzz. This fails while the fault is there."


def check_free(path: Path) -> None:
    """Only an earlier export is overwritten."""
    try:
        with path.open("rb") as file:
            if file.read(len(HEADING)) not in (HEADING.encode(), b""):
                raise OpfuzzError(f"--export: {path} exists, and is not an exported script.")
    except FileNotFoundError:
        return
    except OSError as error:
        raise OpfuzzError(f"--export: {path} cannot be written: {error.strerror}.") from None
