"""A property-based fuzzer for GPU ops.

The names in `__all__` are public, as are `opfuzz.lowbit`, the `opfuzz` command, the pytest plugin,
the spec format and the JSON reports. Modules whose names start with an underscore change without
notice.
"""

import importlib
from typing import TYPE_CHECKING

from opfuzz._core.errors import OpfuzzError
from opfuzz._core.version import VERSION

if TYPE_CHECKING:
    from opfuzz._api.assertion import assert_correct
    from opfuzz._api.comparing import compare
    from opfuzz._api.fuzzing import fuzz
    from opfuzz._api.reports import Failure, Report, Result
    from opfuzz._api.strategy import inputs
    from opfuzz._api.tensors import Inputs, load_case
    from opfuzz._api.triton import triton_launches

__version__ = VERSION
__all__ = [
    "Failure",
    "Inputs",
    "OpfuzzError",
    "Report",
    "Result",
    "__version__",
    "assert_correct",
    "compare",
    "fuzz",
    "inputs",
    "load_case",
    "triton_launches",
]

# Imported on first use, so that the command and pytest start without torch.
_HOMES = {
    "assert_correct": "assertion",
    "compare": "comparing",
    "fuzz": "fuzzing",
    "inputs": "strategy",
    "triton_launches": "triton",
    **dict.fromkeys(("Failure", "Report", "Result"), "reports"),
    **dict.fromkeys(("Inputs", "load_case"), "tensors"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'opfuzz' has no attribute {name!r}")
        return getattr(importlib.import_module(f"opfuzz._api.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
