"""Confines the op's changes to torch, such as monkey patches, to the op's own calls.

This guards the reference and the judge against accidents and lazy cheats, and not against attacks.
"""

import contextlib
import re
import sys
from collections.abc import Iterator
from typing import Any

import torch

from opfuzz._execute import patches
from opfuzz._execute.global_settings import GLOBAL_SETTINGS, GlobalSetting
from opfuzz._execute.patches import Namespace, Patch
from opfuzz._spec import sources
from opfuzz._spec.model import Spec

# Scanning every namespace costs as much as a small case, so it is done only after the first few
# calls, and then now and again.
_FULL_SCAN_FIRST, _FULL_SCAN_EVERY = 4, 128
_CPU_KERNEL = re.compile(r"aten/([^/]+)/(|CPU|Autograd|AutogradCPU|Composite\w+)")


class _Snapshot:
    """A snapshot of torch, to compare with later."""

    def __init__(self) -> None:
        self.usual = list(map(Namespace, patches.usual_targets()))
        self.all = self.usual + list(map(Namespace, patches.other_targets()))
        self.settings = [setting.read() for setting in GLOBAL_SETTINGS]
        self.kernels = set(torch.library._impls)


_startup: _Snapshot | None = None
# By op, what its imports changed. They run once, but a process may isolate the op many times.
_from_imports: dict[object, tuple[dict[str, Patch], dict[GlobalSetting, Any]]] = {}


def snapshot_torch() -> None:
    """Call it in opfuzz's own processes, before any of the user's code runs."""
    global _startup
    _startup = _Snapshot()


def has_torch_changed() -> bool:
    """Since the snapshot. Looking undoes patches, so a changed process is of no further use."""
    assert _startup
    return (
        any(namespace.undo_patches() for namespace in _startup.all)
        or [setting.read() for setting in GLOBAL_SETTINGS] != _startup.settings
        or torch.library._impls != _startup.kernels
    )


class Isolation:
    """The constructor imports the spec's code, and records and undoes what that changes."""

    def __init__(self, spec: Spec) -> None:
        self._spec, self._original, self._calls = spec, _startup or _Snapshot(), 0
        key = spec.op.text, spec.op.place.folder
        known_patches, known_settings = _from_imports.get(key, ({}, {}))
        self._patches, self._settings = dict(known_patches), dict(known_settings)
        self._kernel_count = len(self._original.kernels)
        # A worker imports these after the snapshot was taken.
        loaded = [sys.modules[name] for name in spec.slow_imports if name in sys.modules]
        self._all = self._original.all + list(map(Namespace, loaded))
        self._undo_changes(self._all)
        for expression in spec.code():
            try:
                expression.bind()
            finally:
                self._undo_changes(self._all)
        if self.changes:
            self._keep_patches_of_reference()
            _from_imports[key] = dict(self._patches), dict(self._settings)

    @property
    def changes(self) -> list[str]:
        return [*self._patches, *dict.fromkeys(setting.name for setting in self._settings)]

    @property
    def patches(self) -> list[Patch]:
        return list(self._patches.values())

    @property
    def has_changes(self) -> bool:
        return bool(self._patches or self._settings)

    @contextlib.contextmanager
    def for_op(self) -> Iterator[None]:
        """Applies the op's changes, and undoes them afterwards together with any new ones."""
        for patch in self._patches.values():
            patch.apply()
        for setting, value in self._settings.items():
            if setting.applies_to_op:
                setting.write(value)
        try:
            yield
        finally:
            self._calls += 1
            is_due = self._calls <= _FULL_SCAN_FIRST or not self._calls % _FULL_SCAN_EVERY
            scans_all = is_due or self._patches
            self._undo_changes(self._all if scans_all else self._original.usual)

    def _undo_changes(self, namespaces: list[Namespace]) -> None:
        for namespace in namespaces:
            for patch in namespace.undo_patches():
                self._patches[str(patch)] = patch
        for setting, original in zip(GLOBAL_SETTINGS, self._original.settings):
            if (value := setting.read()) != original:
                self._settings[setting] = value
                setting.write(original)
        if len(torch.library._impls) != self._kernel_count:
            self._refuse_cpu_kernels()

    def _refuse_cpu_kernels(self) -> None:
        """A kernel that is registered with torch's dispatcher cannot be undone between calls."""
        for key in sorted(torch.library._impls - self._original.kernels):
            if match := _CPU_KERNEL.fullmatch(key):
                raise self._spec.op.place.error(
                    f"its code replaces torch's CPU kernel of aten::{match[1]}, which the "
                    "reference would use too. Test the function that it registers instead."
                )
        self._kernel_count = len(torch.library._impls)

    def _keep_patches_of_reference(self) -> None:
        """A reference's own file may patch torch on purpose, as to make `.cuda()` do nothing."""
        own = sources.files(self._spec.reference) - sources.files(self._spec.op)
        for name, patch in list(self._patches.items()):
            if patches.file_of(patch.new) in own:
                del self._patches[name]
                for namespace in self._all:
                    namespace.keep(patch)
