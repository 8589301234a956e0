"""Converts options from Python values, such as a `torch.dtype`, to what the command takes."""

from collections.abc import Mapping, Sequence
from inspect import Parameter, Signature
from typing import Any, TypeAlias

import torch

from opfuzz._config.option import FrontEnd
from opfuzz._config.options import checked, offered
from opfuzz._core.errors import OpfuzzError

Dtypes: TypeAlias = str | torch.dtype | Sequence[str | torch.dtype] | None
Dims: TypeAlias = Mapping[str, int | str | Sequence[int]] | None


def with_options(signature: Signature) -> Signature:
    """The signature with an argument for each option, in place of its `**given`."""
    own = [p for p in signature.parameters.values() if p.kind != p.VAR_KEYWORD]
    for name, option in offered(FrontEnd.PYTHON).items():
        default = False if option.kind is bool else "auto" if name == "device" else None
        keyword = "dims" if name == "dim" else name
        own.append(Parameter(keyword, Parameter.KEYWORD_ONLY, default=default))
    return signature.replace(parameters=own)


def checked_options(given: Mapping[str, Any]) -> dict[str, Any]:
    options = dict(given)
    if (dtype := options.get("dtype")) is not None:
        options["dtype"] = [str(d) for d in (dtype if isinstance(dtype, list | tuple) else [dtype])]
    if isinstance(options.get("device"), torch.device):
        options["device"] = str(options["device"])
    if (dims := options.pop("dims", None)) is not None:
        if not isinstance(dims, Mapping):
            raise OpfuzzError('dims must be a dict, such as {"N": "1..128"}.')
        for name, sizes in dims.items():
            refuse_pair(f"dims: {name}", sizes)
        options["dim"] = [f"{name}={_sizes(sizes)}" for name, sizes in dims.items()]
    return checked(options, spell=str)


def refuse_pair(where: str, value: object) -> None:
    """`(1, 16)` looks like a range, but would silently test only those two values."""
    if isinstance(value, tuple) and len(value) == 2 and {*map(type, value)} <= {int, float}:
        low, high = value
        raise OpfuzzError(
            f'{where}: write "{low}..{high}" for a range, or {[*value]} for two values.'
        )


def _sizes(sizes: object) -> str:
    if isinstance(sizes, range) and sizes.step == 1:
        return f"{sizes.start}..{sizes.stop - 1}"
    return ", ".join(map(str, sizes)) if isinstance(sizes, list | tuple | range) else str(sizes)
