"""What a Python program gives in place of files: a spec as a dict, and functions as objects."""

import functools
import pickle
from dataclasses import dataclass, field
from typing import Any

from opfuzz._core.errors import SpecError, describe

# A spec's text calls such an object `python:name`.
MODULE = "python"
FROM_PYTHON = "In Python, opfuzz.load_case() and opfuzz.assert_correct() judge it again."
UNSENT = "cannot be sent to another process"


@dataclass(frozen=True)
class Given:
    # The spec as JSON, with every scalar as text, unless it is a file.
    document: str | None = None
    # The op's name among the objects, if it is one.
    op: str | None = None
    # Pickled one by one, so that a worker can load a value generator without loading the op,
    # which may touch the device.
    # They come from the program that started the run, and never from a file.
    pickled: tuple[tuple[str, bytes], ...] = field(default=(), repr=False)
    # The objects themselves, if the op runs in that program's own process.
    live: dict[str, Any] = field(default_factory=dict, hash=False, repr=False)

    def get(self, name: str) -> Any:
        try:
            return self.live[name] if name in self.live else _loaded(dict(self.pickled)[name])
        except Exception as error:
            raise SpecError(f"{name} {UNSENT}: {describe(error)}") from None


def is_object(op: str | None) -> bool:
    return (op or "").startswith(f"{MODULE}:")


@functools.lru_cache(maxsize=64)
def _loaded(data: bytes) -> Any:
    return pickle.loads(data)
