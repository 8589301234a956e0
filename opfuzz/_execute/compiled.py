"""Compiles the op with torch.compile, and notices when it runs eagerly after all."""

import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from opfuzz._core.errors import OpfuzzError
from opfuzz._spec.expression import Expression


class Compiler:
    def __init__(self, is_static: bool, is_random: bool) -> None:
        from torch._dynamo import config, utils
        from torch._inductor import config as inductor

        # Past either limit, or after an error that is suppressed, torch would run the op eagerly.
        config.recompile_limit = config.accumulated_recompile_limit = sys.maxsize
        config.suppress_errors = False
        # Dropout must draw the reference's masks, but a sampler is tested with Inductor's RNG.
        inductor.fallback_random = not is_random
        self._is_static, self._breaks = is_static, utils.counters["graph_break"]
        self._breaks.clear()
        self.graph_calls = 0

    @property
    def graph_break(self) -> str | None:
        """Why a part of the op runs eagerly, if one does."""
        return next((reason.strip().partition("\n")[0] for reason in self._breaks), None)

    def function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return torch.compile(function, dynamic=not self._is_static, backend=self._backend)

    def expression(self, expression: Expression) -> Callable[[Mapping[str, Any]], Any]:
        function, names = expression.as_function()
        compiled = self.function(function)
        return lambda values: compiled(*(values[name] for name in names))

    def _backend(self, graph: torch.fx.GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        compiled = torch._dynamo.lookup_backend("inductor")(graph, inputs)

        def counted(*args: Any) -> Any:
            self.graph_calls += 1
            return compiled(*args)

        return counted


def raise_if_no_compiler(error: BaseException) -> None:
    """Raises if compiling failed because a compiler is missing, which is no fault of the op."""
    text = str(error)
    if "InvalidCxxCompiler" in text or "No working C++ compiler" in text:
        raise OpfuzzError("--compile needs a C++ compiler, such as g++, and none was found.")
    if "TritonMissing" in type(error).__name__ or "Failed to find C compiler" in text:
        raise OpfuzzError("compiling for the GPU needs Triton and a C compiler, such as gcc.")
    if _lacks_python_headers(text):
        raise OpfuzzError(
            "compiling needs Python's headers, and Python.h was not found. On Debian and Ubuntu it "
            "is in the package python3-dev."
        )


def _lacks_python_headers(text: str) -> bool:
    if re.search(r"Python\.h(: No such file|' file not found)", text):
        return True
    # Triton's error has only the command that failed, and not what the compiler said.
    if not re.search(r"(cuda_utils|hip_utils|__triton_launcher).* non-zero exit status", text):
        return False
    folders = re.findall(r"'-I([^']+)'", text)
    return bool(folders) and not any(Path(folder, "Python.h").exists() for folder in folders)
