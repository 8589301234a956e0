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
from opfuzz._spec.expression import Expression, _compile

_CONSTANT = bool | int | float | str | None


def files(expression: Expression | None) -> set[str]:
    """Those of the functions and classes that it names."""
    return {file for found in _named(expression) if (file := _file(found))}


def is_same_call(one: Expression, other: Expression) -> bool:
    """Whether both give the same arguments to the same functions, however that is spelt."""

    def call(expression: Expression) -> tuple[str, list[object]]:
        source = _compile(expression)[0]
        source = f"({source})({expression.argument_list()})" if expression.arguments else source
        return ast.unparse(ast.parse(source)), list(map(_identity, _named(expression)))

    return call(one) == call(other)


def calls(caller: Expression, callee: Expression) -> bool:
    """Whether its code reaches a function or class of the user's that the other names."""
    return not code_of(caller).isdisjoint(map(_definition, _named(callee)))


def digest(expression: Expression, without: Collection[object] = ()) -> str:
    """Of the code that it reaches, less comments and layout. Empty if it is all a library's."""
    texts = sorted({_source(found) for found in _reached(expression, without)})
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()[:12] if texts else ""


def code_of(expression: Expression) -> set[object]:
    return {found for found in _reached(expression, ()) if not isinstance(found, str)}


def _named(expression: Expression | None) -> list[Any]:
    namespace = _compile(expression)[2] if expression else {}
    return [found for name, found in namespace.items() if name.startswith("__imported")]


def _definition(found: Any) -> Any:
    """For a method or an instance, its class."""
    found = found.__self__ if inspect.ismethod(found) else found
    found = inspect.unwrap(found) if inspect.isfunction(found) else found
    return found if inspect.isfunction(found) or inspect.isclass(found) else type(found)


def _file(found: Any) -> str | None:
    """None for what is not the user's."""
    with contextlib.suppress(TypeError, OSError):
        return None if is_library_file(file := inspect.getfile(_definition(found))) else file
    return None


def _identity(found: Any) -> object:
    """A file may be imported twice, by its path and by its name."""
    is_named = inspect.isfunction(found) and "<" not in found.__qualname__
    if is_named and _file(found):
        return _file(found), found.__qualname__
    return (id(found.__self__), found.__name__) if inspect.ismethod(found) else id(found)


def _reached(expression: Expression, without: Collection[object]) -> Iterator[Any]:
    """The user's functions and classes, and as text the constants that those read."""
    pending, seen = _named(expression), set(without)
    while pending:
        if not _file(found := _definition(pending.pop())) or found in seen:
            continue
        seen.add(found)
        yield found
        members = vars(found).values() if inspect.isclass(found) else [found]
        for function in filter(inspect.isfunction, (getattr(m, "__func__", m) for m in members)):
            names = set(_names(function.__code__))
            scopes = [function.__globals__]
            used = [scopes[0][name] for name in names & scopes[0].keys()]
            scopes += [vars(m) for m in used if inspect.ismodule(m) and _is_users_module(m)]
            for name, value in ((n, scope[n]) for scope in scopes for n in names & scope.keys()):
                if isinstance(value, _CONSTANT):
                    yield f"{name} = {value!r}"
                else:
                    pending.append(value)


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
