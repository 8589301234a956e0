"""Triton's interpreter, which runs kernels on the CPU and gets some things wrong."""

import functools
import os
import sys
from typing import Any

import torch

from opfuzz._core.errors import OpfuzzError, Unsupported

NOTE = "Its Triton kernels ran under Triton's interpreter, so the compiled ones were not tested."
# How many kernels the interpreter has run in this process.
launches = 0


def watch() -> None:
    """Call it once the op's code is imported, as that may be what turns the interpreter on."""
    is_on = os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes")
    if is_on and "triton" in sys.modules:
        _patch()


@functools.cache
def _patch() -> None:
    interpreter = __import__("triton.runtime.interpreter").runtime.interpreter
    original = interpreter.GridExecutor.__call__

    def launch(self: Any, *args: Any, **kwargs: Any) -> Any:
        global launches
        if any(getattr(a, "dtype", None) is torch.bfloat16 for a in (*args, *kwargs.values())):
            raise Unsupported("Triton's interpreter computes wrongly in bfloat16.")
        launches += 1
        try:
            return original(self, *args, **kwargs)
        except Exception as error:
            if "only 0-dimensional arrays" not in str(error):
                raise
            problem = "this Triton's interpreter cannot run loops with NumPy 2.4 or later."
            raise OpfuzzError(f"{problem} Install triton>=3.7.1 or numpy<2.4.") from None

    interpreter.GridExecutor.__call__ = launch
    # torch imports Triton early. If the op's file asks for the interpreter after that, functions
    # such as tl.sum have been set up for the compiler.
    interpreted = functools.cache(interpreter.InterpretedFunction)
    compiled = sys.modules["triton.runtime.jit"].JITFunction
    compiled.__call__ = lambda self, *args, **kwargs: interpreted(self.fn)(*args, **kwargs)
