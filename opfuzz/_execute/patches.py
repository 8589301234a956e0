"""Finds the functions of torch, NumPy and opfuzz that someone has replaced."""

import contextlib
import inspect
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

_TORCH = str(Path(torch.__file__).parent)
_MODULES = (
    *("torch.nn", "torch.functional", "torch.linalg", "torch.special", "torch.fft", "torch._C._nn"),
    *("torch.autograd", "torch.autograd.forward_ad", "torch.func", "torch.testing", "torch.cuda"),
    *("numpy", "numpy.linalg", "numpy.fft", "math", "time"),
)
# The packages that decide a verdict.
_JUDGE = ("opfuzz._oracle", "opfuzz._checks", "opfuzz._judge")
# Stands for a method that a class inherits, and does not hold itself.
_INHERITED = object()


@dataclass(frozen=True)
class Patch:
    owner: Any
    name: str
    old: object
    new: object

    def __str__(self) -> str:
        return f"{self.owner.__name__}.{self.name}"

    def apply(self) -> None:
        setattr(self.owner, self.name, self.new)

    def undo(self) -> None:
        if self.old is not _INHERITED:
            setattr(self.owner, self.name, self.old)
        elif self.name in vars(self.owner):
            delattr(self.owner, self.name)


class Namespace:
    """A module or a class, as it was when this was made."""

    def __init__(self, owner: Any) -> None:
        self._owner, self._live = owner, vars(owner)
        self._original, self._values = dict(self._live), list(self._live.values())

    def undo_patches(self) -> list[Patch]:
        with contextlib.suppress(Exception):
            # Quick enough for every call, as a list compares by identity first.
            if list(self._live.values()) == self._values:
                return []
        patches = list(self._patches())
        for patch in patches:
            patch.undo()
        self._original, self._values = dict(self._live), list(self._live.values())
        return patches

    def keep(self, patch: Patch) -> None:
        """Applies the patch permanently, if it belongs to this namespace."""
        if patch.owner is self._owner:
            patch.apply()
            self._original[patch.name] = patch.new

    def _patches(self) -> Iterator[Patch]:
        bases = getattr(self._owner, "__bases__", ())
        for name, new in list(self._live.items()):
            old = self._original.get(name, _INHERITED)
            if new is old:
                continue
            if old is _INHERITED:
                is_code = not name.startswith("__") or callable(new)
                is_code &= any(hasattr(base, name) for base in bases)
            else:
                is_code = callable(old) or hasattr(old, "__get__")
            if is_code and not _is_wrapped_by_torch(new, old):
                yield Patch(self._owner, name, old, new)


def usual_targets() -> list[Any]:
    """The namespaces that are patched most often."""
    return [torch, torch.nn.functional, torch.Tensor]


def other_targets() -> list[Any]:
    judge = [module for name, module in list(sys.modules.items()) if name.startswith(_JUDGE)]
    classes = [
        value
        for module in (torch.nn, *judge)
        for value in vars(module).values()
        if inspect.isclass(value) and value.__module__.startswith(module.__name__)
    ]
    modules = [sys.modules[name] for name in _MODULES if name in sys.modules]
    return [*modules, *judge, *classes, torch.autograd.Function, torch.cuda.Event]


def file_of(function: object) -> str | None:
    return getattr(getattr(function, "__code__", None), "co_filename", None)


def patched_by(file: str) -> str | None:
    """The name of a torch function that has been replaced by one from this file, if any."""
    for owner in usual_targets():
        for name, value in list(vars(owner).items()):
            if inspect.isfunction(value) and file_of(value) == file:
                return f"{owner.__name__}.{name}"
    return None


def _is_wrapped_by_torch(new: object, old: object) -> bool:
    """torch.compile wraps some of torch's own functions when it is first used."""
    if not inspect.isfunction(new) or not new.__code__.co_filename.startswith(_TORCH):
        return False
    with contextlib.suppress(ValueError):
        return any(cell.cell_contents is old for cell in new.__closure__ or ())
    return False
