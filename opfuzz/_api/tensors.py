"""One case, as tensors that an op can be called with."""

import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from opfuzz._core.case import Case, Operand, torch_dtype
from opfuzz._core.errors import CaseError
from opfuzz._core.preview import preview
from opfuzz._corpus import store
from opfuzz._corpus.record import cases_under, read_record
from opfuzz._execute.caller import torch_defaults
from opfuzz._execute.guards import Guarded


class Inputs(dict[str, Any]):
    """An op's arguments by name and in order, so `op(*inputs.values())` calls it.

    Tensors have the strides and the storage offset of the case, so they may not be contiguous.
    """

    #: The dtype under test.
    dtype: torch.dtype
    #: The spec's dims.
    dims: dict[str, int]
    #: The upstream gradient of each output that had one, by position. Only a saved case has them.
    upstream: dict[int, Tensor]
    #: A module's parameters, by name.
    parameters: dict[str, Tensor]
    _case: Case

    def __repr__(self) -> str:
        lines = (f"    {name}: {line}\n" for name, line in preview(self._case, False).items())
        return f"Inputs({self._case.dtype}\n{''.join(lines)})"

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        """Hypothesis and IPython would print a plain dict, which hides the layouts."""
        printer.text(repr(self))


def load_case(path: str | os.PathLike[str] | None, device: str | torch.device = "cpu") -> Inputs:
    """Reads a saved case. It is data: nothing in it is imported or run."""
    if path is None:
        raise CaseError("this failure was not saved. Give fuzz() a corpus, or use failure.inputs.")
    folder = Path(path) if Path(path).is_dir() else next(cases_under(Path(path)))
    try:
        read_record(folder)
        return as_inputs(store.load(folder), device)
    except CaseError as error:
        raise CaseError(f"{path}: {error}") from None


def as_inputs(case: Case, device: str | torch.device) -> Inputs:
    def tensor(operand: Operand) -> Tensor:
        with torch_defaults():
            return Guarded(operand, torch.device(device), case.poison, band=0).tensor

    args = Inputs({n: tensor(v) if isinstance(v, Operand) else v for n, v in case.inputs.items()})
    args.dtype, args._case = torch_dtype(case.dtype), case
    args.dims = {name: size for name, size in case.dims.items() if name.isidentifier()}
    args.upstream = {index: tensor(operand) for index, operand in case.upstream.items()}
    args.parameters = {name: tensor(operand) for name, operand in case.parameters.items()}
    return args
