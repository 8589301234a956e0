"""Installs the hooks, and removes them again."""

import contextlib
import importlib
import importlib.util
import sys
from collections.abc import Iterator
from typing import Any

from opfuzz._core.environment import is_interpreting
from opfuzz._core.errors import Unsupported

_VERSIONS = "3.6 to 3.9"
# What each part takes from Triton beyond its documented API, under `triton.runtime`.
_NEEDS = {
    "autotune": ["autotuner:Autotuner.run", "autotuner:Autotuner.prune_configs"],
    "compiler": ["jit:JITFunction.run", "jit:JITFunction._do_compile", "cache:triton_key"],
    "interpreter.launch": [
        *("jit:mangle_type", "interpreter:InterpretedFunction.run", "interpreter:TensorHandle"),
        *("interpreter:_patch_lang", "interpreter:_implicit_cvt", "interpreter:_get_np_dtype"),
        *("interpreter:_convert_float", "interpreter:interpreter_semantic"),
        *("interpreter:interpreter_builder.binary_op", "interpreter:interpreter_builder.cast_impl"),
    ],
}
_installed: list[str] = []
_is_suspended = False
_undo = contextlib.ExitStack()


def install() -> None:
    """Call it before each use, as the op may import Triton or turn the interpreter on."""
    interprets = is_interpreting()
    is_there = "triton" in sys.modules or (interprets and importlib.util.find_spec("triton"))
    if _is_suspended or not is_there:
        return
    for part in ("autotune", "interpreter.launch" if interprets else "compiler"):
        if part not in _installed:
            _install(part)
            _installed.append(part)


@contextlib.contextmanager
def removed_afterwards() -> Iterator[None]:
    """For the caller's own process, in which Triton must stay as it was."""
    before = list(_installed)
    try:
        yield
    finally:
        if _installed != before:
            remove()


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """Triton's interpreter as it is without opfuzz."""
    global _is_suspended
    remove()
    _is_suspended = True
    # Triton's interpreter leaves some of its patches behind.
    restore = importlib.import_module("opfuzz._triton.interpreter.language").patch_as_triton_does()
    try:
        yield
    finally:
        restore()
        _is_suspended = False
        install()


def remove() -> None:
    _undo.close()
    _installed.clear()


def warm_up() -> None:
    """Hashes Triton's own files before a fork. Each new process would take seconds to do that."""
    if "triton" in sys.modules and not is_interpreting() and _has("cache:triton_key"):
        sys.modules["triton.runtime.cache"].triton_key()


def _install(part: str) -> None:
    if not (missing := [need for need in _NEEDS[part] if not _has(need)]):
        importlib.import_module(f"opfuzz._triton.{part}").install(_undo)
        return
    triton = importlib.import_module("triton")
    problem = (
        f"Triton {triton.__version__} has no triton.runtime.{missing[0].replace(':', '.')}, which "
        f"opfuzz needs. It supports Triton {_VERSIONS}."
    )

    def refuse(*_: object) -> None:
        raise Unsupported(problem)

    # torch imports Triton by itself, so only an op that launches a kernel is refused.
    kernel = triton.runtime.KernelInterface
    _undo.callback(setattr, kernel, "__getitem__", kernel.__getitem__)
    kernel.__getitem__ = refuse


def _has(need: str) -> bool:
    module, _, path = need.partition(":")
    try:
        found: Any = importlib.import_module(f"triton.runtime.{module}")
        for name in path.split("."):
            found = getattr(found, name)
    except (ImportError, AttributeError):
        return False
    return True
