"""The op under torch.compile."""

import sys
from collections.abc import Callable
from typing import Any

import torch

from opfuzz._spec.model import Spec


def compile_op(spec: Spec) -> Callable[[dict[str, Any]], Any]:
    # Past either limit torch would run the op eagerly, and the run would test nothing.
    torch._dynamo.config.recompile_limit = sys.maxsize
    torch._dynamo.config.accumulated_recompile_limit = sys.maxsize
    function, names = spec.op.as_function()
    compiled = torch.compile(function, dynamic=True, fullgraph=True)
    return lambda values: compiled(*(values[name] for name in names))
