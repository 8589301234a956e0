"""Turns an op and a spec, as a Python program gives them, into a target."""

import inspect
import json
import keyword
import os
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import cloudpickle
import torch

from opfuzz._api.options import refuse_pair
from opfuzz._checks.registry import OPTIONS
from opfuzz._core.case import dtype_name
from opfuzz._core.errors import OpfuzzError, describe
from opfuzz._core.given import MODULE, UNSENT, Given
from opfuzz._core.results import Target
from opfuzz._spec.document import MAX_DEPTH
from opfuzz._spec.find import find_specs

Op: TypeAlias = Callable[..., Any] | str | None
SpecLike: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]

# Keys that name a function. The others hold expressions, so a function there becomes a call.
_FUNCTION_KEYS = ("op", "reference", "numpy_reference", "loss", "reference_loss")


def target_of(op: Op, spec: SpecLike, known: Mapping[str, Any] | None = None) -> Target:
    """`known` are objects that the spec's text already names."""
    if not (op is None or isinstance(op, str) or callable(op)):
        raise OpfuzzError(f"the op must be a function, not a {type(op).__name__}.")
    objects = dict(known or {})
    name = None
    if callable(op):
        name = register(objects, op)
        op = importable(op) or f"{MODULE}:{name}"
    if isinstance(spec, Mapping):
        document = json.dumps(_as_text(spec, (), objects))
        return Target(Path(name or "spec"), op, Given(document, name, live=objects))
    if not isinstance(spec, str | os.PathLike):
        raise OpfuzzError(
            f"the spec must be a name, a path or a dict, not a {type(spec).__name__}."
        )
    path, *others = find_specs(os.fspath(spec))
    if others:
        raise OpfuzzError(f"{spec}: give one spec, not a folder of them.")
    return Target(path, op, Given(None, name, live=objects) if name else None)


def for_sending(target: Target) -> Target:
    """The target with its Python objects pickled, for a worker process."""
    if not target.given:
        return target
    pickled = []
    for name, value in target.given.live.items():
        try:
            pickled.append((name, cloudpickle.dumps(value)))
        except Exception as error:
            raise OpfuzzError(f"{name} {UNSENT}: {describe(error)}") from None
    return replace(target, given=replace(target.given, pickled=tuple(pickled), live={}))


def register(objects: dict[str, Any], function: Any, role: str = "function") -> str:
    """Adds the function to `objects` under a fresh identifier, which is returned."""
    own = str(getattr(function, "__name__", type(function).__name__))
    name = re.sub(r"\W|^(?=\d)", "_", role if own == "<lambda>" else own, flags=re.ASCII)
    if keyword.iskeyword(name):
        name += "_"
    if name in objects:
        name += f"_{len(objects)}"
    objects[name] = function
    return name


def importable(function: Any) -> str | None:
    """The text of --op that names this function, if there is one."""
    module = sys.modules.get(getattr(function, "__module__", None) or "")
    name = getattr(function, "__name__", "")
    if not module or module.__name__ == "__main__" or getattr(module, name, None) is not function:
        return None
    file = Path(getattr(module, "__file__", None) or "")
    if file.suffix == ".py" and not module.__package__ and file.is_relative_to(Path.cwd()):
        return f"{file.relative_to(Path.cwd())}:{name}"
    return f"{module.__name__}:{name}"


def _as_text(value: Any, keys: tuple[str, ...], objects: dict[str, Any], depth: int = 0) -> Any:
    """The same structure with every scalar and function as the text that a spec file would hold."""
    if depth > MAX_DEPTH:
        raise OpfuzzError(f"spec: nested deeper than the limit of {MAX_DEPTH} levels.")
    if isinstance(value, Mapping):
        return {
            str(key): _as_text(item, (*keys, str(key)), objects, depth + 1)
            for key, item in value.items()
        }
    if len(keys) == depth == 2 and keys[0] in ("dims", "inputs"):
        refuse_pair(f"spec: {'.'.join(keys)}", value)
    if isinstance(value, range) and value.step == 1 and value:
        return f"{value[0]}..{value[-1]}"
    if isinstance(value, list | tuple | range):
        return [_as_text(item, keys, objects, depth + 1) for item in value]
    if callable(value):
        return _function_text(value, keys, objects)
    if value is None:
        return "null"
    if value is ...:
        return "..."
    if isinstance(value, torch.dtype):
        return dtype_name(value)
    if isinstance(value, str | int | float | os.PathLike):
        return str(value)
    raise OpfuzzError(f"spec: {'.'.join(keys)}: a spec cannot hold a {type(value).__name__}.")


def _function_text(function: Any, keys: tuple[str, ...], objects: dict[str, Any]) -> str:
    text = f"{MODULE}:{register(objects, function, keys[-1])}"
    is_own_check = keys[0] == "checks" and len(keys) == 2 and keys[1] not in OPTIONS
    if keys[0] in _FUNCTION_KEYS or is_own_check or (keys[0], keys[-1]) == ("inputs", "values"):
        return text
    parameters = inspect.signature(function).parameters.values()
    return f"{text}({', '.join(p.name for p in parameters if p.default is p.empty)})"
