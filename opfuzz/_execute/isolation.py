"""What the op's code changes in torch holds during the op's calls, and at no other time.

This guards the reference and the judge against accidents and lazy cheats, and not against attacks.
"""

import contextlib
import re
import sys
from collections.abc import Iterator
from typing import Any

import torch

from opfuzz._execute import patches
from opfuzz._execute.patches import Namespace, Patch
from opfuzz._execute.switches import SWITCHES, Switch
from opfuzz._spec import sources
from opfuzz._spec.model import Spec

# Looking at every namespace takes about as long as a small case does.
_THOROUGH_FIRST, _THOROUGH_EVERY = 4, 128
_CPU_KERNEL = re.compile(r"aten/([^/]+)/(|CPU|Autograd|AutogradCPU|Composite\w+)")


class _Stock:
    """torch as it is now."""

    def __init__(self) -> None:
        self.usual = list(map(Namespace, patches.usual_targets()))
        self.all = self.usual + list(map(Namespace, patches.other_targets()))
        self.settings = [switch.read() for switch in SWITCHES]
        self.kernels = set(torch.library._impls)


_pinned: _Stock | None = None
# By op. A file is imported once, though a process may judge its op many times.
_from_imports: dict[object, tuple[dict[str, Patch], dict[Switch, Any]]] = {}


def pin_stock() -> None:
    """Call it before any code of the user's runs, in a process that is opfuzz's own."""
    global _pinned
    _pinned = _Stock()


class Isolation:
    """Making it imports the spec's code."""

    def __init__(self, spec: Spec) -> None:
        self._spec, self._stock, self._calls = spec, _pinned or _Stock(), 0
        key = spec.op.text, spec.op.place.folder
        known_patches, known_settings = _from_imports.get(key, ({}, {}))
        self._patches, self._settings = dict(known_patches), dict(known_settings)
        self._kernels = len(self._stock.kernels)
        # A worker imports these after the stock was pinned.
        loaded = [sys.modules[name] for name in spec.slow_imports if name in sys.modules]
        self._all = self._stock.all + list(map(Namespace, loaded))
        self._set_aside(self._all)
        for expression in spec.code():
            try:
                expression.bind()
            finally:
                self._set_aside(self._all)
        if self.changes:
            self._leave_to_reference()
            _from_imports[key] = dict(self._patches), dict(self._settings)

    @property
    def changes(self) -> list[str]:
        return [*self._patches, *dict.fromkeys(switch.name for switch in self._settings)]

    @property
    def has_changes(self) -> bool:
        return bool(self._patches or self._settings)

    @contextlib.contextmanager
    def for_op(self) -> Iterator[None]:
        for patch in self._patches.values():
            patch.apply()
        for switch, value in self._settings.items():
            if switch.is_kept_for_op:
                switch.write(value)
        try:
            yield
        finally:
            self._calls += 1
            is_thorough = self._calls <= _THOROUGH_FIRST or not self._calls % _THOROUGH_EVERY
            self._set_aside(self._all if is_thorough or self._patches else self._stock.usual)

    def _set_aside(self, namespaces: list[Namespace]) -> None:
        for namespace in namespaces:
            for patch in namespace.undo_patches():
                self._patches[str(patch)] = patch
        for switch, stock in zip(SWITCHES, self._stock.settings):
            if (value := switch.read()) != stock:
                self._settings[switch] = value
                switch.write(stock)
        if len(torch.library._impls) != self._kernels:
            self._refuse_cpu_kernels()

    def _refuse_cpu_kernels(self) -> None:
        """These live in torch's dispatcher, where they cannot be set aside."""
        for key in sorted(torch.library._impls - self._stock.kernels):
            if match := _CPU_KERNEL.fullmatch(key):
                raise self._spec.op.place.error(
                    f"its code replaces torch's CPU kernel of aten::{match[1]}, which the "
                    "reference would use too. Test the function that it registers instead."
                )
        self._kernels = len(torch.library._impls)

    def _leave_to_reference(self) -> None:
        """A reference's own file may patch torch on purpose, as to make `.cuda()` do nothing."""
        own = sources.files(self._spec.reference) - sources.files(self._spec.op)
        for name, patch in list(self._patches.items()):
            if patches.file_of(patch.new) in own:
                del self._patches[name]
                for namespace in self._all:
                    namespace.keep(patch)
