"""Finds the checks."""

import importlib
import pkgutil

from opfuzz import _checks
from opfuzz._checks.common.base import Check


def import_all() -> None:
    """With the parts that need torch, so that no forked process has to import them again."""
    for module in pkgutil.walk_packages(_checks.__path__, f"{_checks.__name__}."):
        importlib.import_module(module.name)


def _discover() -> dict[str, type[Check]]:
    for module in pkgutil.iter_modules(_checks.__path__, f"{_checks.__name__}."):
        importlib.import_module(module.name)
    found = sorted(Check.__subclasses__(), key=lambda check: (check.stage, check.name))
    return {check.name: check for check in found}


# In the order in which they run.
CHECKS = _discover()
# Those that a spec can name under `checks`, each with its options.
OPTIONS = {name: check.keys for name, check in CHECKS.items() if check.keys is not None}
