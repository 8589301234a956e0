"""Tells whether a finding is one of the spec's known failures."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from opfuzz._case import Case, Operand, torch_dtype, widen
from opfuzz._execute.guards import Guarded
from opfuzz._finding import Finding
from opfuzz._spec.model import Known, Spec
from opfuzz._spec.sizes import broadcasts


def expects_failures(spec: Spec, case: Case, device: str) -> bool:
    return any(entry.is_expected(case.dtype, device, torch.__version__) for entry in spec.known)


def known_reason(
    spec: Spec, case: Case, device: str, finding: Finding, wrong: Tensor | None = None
) -> str | None:
    """Entries whose `when` gives a value for each element must cover every wrong one."""
    uncovered = wrong
    for entry in spec.known:
        if not _applies(entry, case, device, finding):
            continue
        if entry.when is None:
            return entry.reason
        inputs: dict[str, Any] = {"upstream": [_wide_view(o) for o in case.upstream.values()]}
        if (dtype := torch_dtype(case.dtype)).is_floating_point or dtype.is_complex:
            inputs["finfo"] = torch.finfo(dtype)
        inputs |= case.sizes | {name: _wide_view(o) for name, o in case.tensors.items()}
        covered = torch.as_tensor(entry.when.evaluate(inputs)).bool()
        if uncovered is None or not broadcasts(covered.shape, uncovered.shape):
            if covered.any():
                return entry.reason
        elif not (uncovered := uncovered & ~covered).any():
            return entry.reason
    return None


def _wide_view(operand: Operand) -> Tensor:
    """With the strides that the op met, since a bug may depend on them."""
    return Guarded(replace(operand, values=widen(operand.values)), torch.device("cpu"), 0).tensor


def _applies(entry: Known, case: Case, device: str, finding: Finding) -> bool:
    return (
        finding.check in entry.checks
        and (not entry.subjects or finding.subject in entry.subjects)
        and (not entry.kinds or finding.kind in entry.kinds)
        and entry.is_expected(case.dtype, device, torch.__version__)
    )
