"""Answers that a sandbox leaves for its worker without waking it. They survive a crash."""

import contextlib
import os
import pickle
import sys
import tempfile
import weakref
from typing import IO, Any


class Journal:
    """Made before the fork. The child writes, and the parent reads once the child has paused."""

    def __init__(self) -> None:
        # A file and not shared memory, so that an out-of-bounds write of the op cannot damage it.
        self._file = _scratch_file()
        weakref.finalize(self, self._file.close)

    def write(self, entry: object) -> None:
        self._file.write(pickle.dumps(entry))

    def take(self) -> list[Any]:
        """Returns the entries and empties the journal. A half-written entry is left out."""
        entries = []
        with open(os.dup(self._file.fileno()), "rb") as reader:
            reader.seek(0)
            with contextlib.suppress(EOFError, pickle.UnpicklingError):
                while True:
                    entries.append(pickle.load(reader))
        self._file.seek(0)
        self._file.truncate()
        return entries


def _scratch_file() -> IO[bytes]:
    if sys.platform == "linux":
        return open(os.memfd_create("opfuzz"), "r+b", buffering=0)
    return tempfile.TemporaryFile(buffering=0)
