"""Finds the kernels that ask for TF32 in a way that `TRITON_F32_DEFAULT` overrides."""

import ast
import functools
import inspect
import os
import textwrap
from collections.abc import Callable
from typing import Any

from opfuzz._triton import launches


def note_override(function: Callable[..., Any]) -> None:
    if os.environ.get("TRITON_F32_DEFAULT") == "ieee":
        launches.current.overridden |= _asking(function)


@functools.cache
def _asking(kernel: Callable[..., Any]) -> set[str]:
    """Of this kernel and what it calls, those that pass an `allow_tf32` that may be true."""
    functions, found = [kernel], set()
    for function in functions:
        try:
            tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
        except (OSError, SyntaxError):
            continue
        for node in ast.walk(tree):
            if isinstance(node, ast.keyword) and node.arg == "allow_tf32":
                found |= set() if ast.unparse(node.value) == "False" else {function.__name__}
            elif isinstance(node, ast.Name):
                called = getattr(function.__globals__.get(node.id), "fn", None)
                if inspect.isfunction(called) and called not in functions:
                    functions.append(called)
    return found
