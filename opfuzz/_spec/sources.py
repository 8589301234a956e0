"""The user's Python code behind a spec's expressions."""

import ast
import contextlib
import hashlib
import inspect
import textwrap
from collections.abc import Collection, Iterator
from types import CodeType
from typing import Any

from opfuzz._core.errors import is_library_file
from opfuzz._spec.expression import Expression

_CONSTANT = bool | int | float | str | None


def files(expression: Expression | None) -> set[str]:
    """The user's files that define the functions and classes that it names."""
    imported = expression.imported() if expression else []
    return {file for found in imported if (file := _file(found))}


def is_same_call(one: Expression, other: Expression) -> bool:
    """Whether both give the same arguments to the same functions, however that is spelt."""

    def call(expression: Expression) -> tuple[str, list[object]]:
        normalised = ast.unparse(ast.parse(expression.source()))
        return normalised, list(map(_identity, expression.imported()))

    return call(one) == call(other)


def calls(caller: Expression, callee: Expression) -> bool:
    """Whether the caller's code reaches a user's function or class that the callee names."""
    return not code_of(caller).isdisjoint(map(_definition, callee.imported()))


def digest(expression: Expression, without: Collection[object] = ()) -> str:
    """A hash of the user's code that it reaches, ignoring comments and layout. Empty if none."""
    texts = sorted({_source(found) for found in _reached(expression, without)})
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()[:12] if texts else ""


def code_of(expression: Expression) -> set[object]:
    """The user's functions and classes that it reaches."""
    return {found for found in _reached(expression, ()) if not isinstance(found, str)}


def _definition(found: Any) -> Any:
    """For a method or an instance, its class."""
    found = found.__self__ if inspect.ismethod(found) else found
    found = inspect.unwrap(found) if inspect.isfunction(found) else found
    return found if inspect.isfunction(found) or inspect.isclass(found) else type(found)


def _file(found: Any) -> str | None:
    """Where it is defined, or None if that is in a library."""
    with contextlib.suppress(TypeError, OSError):
        return None if is_library_file(file := inspect.getfile(_definition(found))) else file
    return None


def _identity(found: Any) -> object:
    """Equal for the same function, even if its file was imported both by path and by name."""
    is_named = inspect.isfunction(found) and "<" not in found.__qualname__
    if is_named and _file(found):
        return _file(found), found.__qualname__
    return (id(found.__self__), found.__name__) if inspect.ismethod(found) else id(found)


def _reached(expression: Expression, without: Collection[object]) -> Iterator[Any]:
    """The user's functions and classes that it reaches, and their constants as `name = value`."""
    pending, seen = expression.imported(), set(without)
    while pending:
        found = _definition(pending.pop())
        if not _file(found) or found in seen:
            continue
        seen.add(found)
        yield found
        members = vars(found).values() if inspect.isclass(found) else [found]
        for function in filter(inspect.isfunction, (getattr(m, "__func__", m) for m in members)):
            for name, value in _globals_used(function):
                if isinstance(value, _CONSTANT):
                    yield f"{name} = {value!r}"
                else:
                    pending.append(value)


def _globals_used(function: Any) -> Iterator[tuple[str, Any]]:
    """With the attributes that it may use of the user's other modules, as in `helpers.scale`."""
    names = set(_names(function.__code__))
    for name in names & function.__globals__.keys():
        value = function.__globals__[name]
        yield name, value
        if inspect.ismodule(value) and _is_users_module(value):
            yield from ((inner, vars(value)[inner]) for inner in names & vars(value).keys())


def _source(found: Any) -> str:
    if isinstance(found, str):
        return found
    with contextlib.suppress(OSError, TypeError, SyntaxError):
        return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(found))))
    return str(found.__qualname__)


def _is_users_module(module: Any) -> bool:
    return not is_library_file(getattr(module, "__file__", None) or "<built-in>")


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in (constant for constant in code.co_consts if isinstance(constant, CodeType)):
        yield from _names(inner)
