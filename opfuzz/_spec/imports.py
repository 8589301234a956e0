"""Imports the code that a spec names."""

import functools
import hashlib
import importlib
import importlib.util
import linecache
import os
import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from opfuzz._core.errors import SpecError, describe_with_line, suggest
from opfuzz._spec.definitions import source_of

ALIASES = {"torch": "torch", "F": "torch.nn.functional", "np": "numpy", "math": "math"}
# A JSON file is a kernel's definition, which holds the source of its reference.
FILE_SUFFIXES = (".py", ".json")

# On a cluster's worker, this variable names the folder that holds copies of the user's files.
MIRROR = "_OPFUZZ_MIRROR"

# For each folder, the modules that its files have imported from it.
_siblings: dict[Path, dict[str, ModuleType]] = {}


def located(folder: Path, name: str) -> Path:
    """The file that a spec in `folder` means by `name`."""
    path = Path(name).expanduser()
    if path.is_absolute() and MIRROR in os.environ:
        mirrored = os.environ[MIRROR] / path.relative_to(path.anchor)
        return mirrored if mirrored.exists() else path
    return folder / path


def resolve(module: str, attributes: Sequence[str], folder: Path, names: Collection[str]) -> Any:
    """Follows attributes from a file or module. `names` are offered if the module is a typo."""
    if module.endswith(FILE_SUFFIXES):
        found: Any = _load_file(located(folder, module).resolve(), module)
    else:
        sys.path.extend(p for p in (str(folder), str(Path.cwd())) if p not in sys.path)
        found = _import(ALIASES.get(module, module))
        if found is None:
            hint = suggest(module, [*names, *ALIASES])
            raise SpecError(f"'{module}' is not an input, a dim or an importable module.{hint}")
    for attribute in attributes:
        if hasattr(found, attribute):
            found = getattr(found, attribute)
        elif hasattr(found, "__path__") and (inner := _import(f"{found.__name__}.{attribute}")):
            found = inner
        else:
            public = [name for name in dir(found) if not name.startswith("_")]
            raise SpecError(f"{module} has no '{attribute}'.{suggest(attribute, public)}")
        module = f"{module}.{attribute}"
    return found


def is_autograd_function(found: object) -> bool:
    """Such a class is called through `apply`. This does not import torch."""
    torch = sys.modules.get("torch")
    return bool(torch and isinstance(found, type) and issubclass(found, torch.autograd.Function))


def _import(name: str) -> ModuleType | None:
    """None if there is no such module."""
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            return None
        raise SpecError(f"importing {name} raised {describe_with_line(error)}") from None


def _load_file(path: Path, shown: str) -> ModuleType:
    if not path.is_file():
        hint = suggest(path.name, sorted(p.name for p in path.parent.glob("*.py")))
        if (path.parent.parent / path.name).is_file() and shown == path.name:
            hint = f" A spec's paths start from its own folder. Did you mean '../{shown}'?"
        raise SpecError(f"there is no file {shown}.{hint}")
    try:
        return _execute(path)
    except (Exception, SystemExit) as error:
        raise SpecError(f"importing {shown} raised {describe_with_line(error)}") from None


@functools.cache
def _execute(path: Path) -> ModuleType:
    _enter_folder(path.parent)
    name = f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    if path.suffix == ".json":
        return _execute_definition(name, path)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    before = set(sys.modules)
    spec.loader.exec_module(module)
    new = {key: sys.modules[key] for key in set(sys.modules) - before}
    _siblings[path.parent] |= {key: m for key, m in new.items() if _is_in(path.parent, key)}
    return module


def _execute_definition(name: str, path: Path) -> ModuleType:
    source, file = source_of(path), f"{path}:reference"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = file
    # So that a traceback shows the lines of the source, and not those of the JSON.
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), vars(module))
    return module


def _is_in(folder: Path, module_name: str) -> bool:
    top = module_name.partition(".")[0]
    return (folder / f"{top}.py").exists() or (folder / top).is_dir()


def _enter_folder(folder: Path) -> None:
    """Makes `import helpers` find this folder's helpers, even if another folder has its own."""
    for modules in _siblings.values():
        for name in modules:
            if _is_in(folder, name):
                sys.modules.pop(name, None)
    sys.modules.update(_siblings.setdefault(folder, {}))
    sys.path.insert(0, str(folder))
