"""Tells whether a finding is one of the spec's known failures."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from opfuzz._checks.common.evidence import Compared
from opfuzz._core.case import Case, Operand, torch_dtype, widen
from opfuzz._core.findings import Finding, Kind
from opfuzz._execute.guards import Guarded
from opfuzz._oracle.variants import unexplained
from opfuzz._spec.expression import not_a_boolean
from opfuzz._spec.model import Known, Spec
from opfuzz._spec.sizes import broadcasts


def expects_failures(spec: Spec, case: Case, device: str) -> bool:
    return any(entry.is_expected(case.dtype, device, torch.__version__) for entry in spec.known)


def has_condition(spec: Spec, case: Case, device: str, finding: Finding) -> bool:
    """Whether `known_reason` would run the spec's code."""
    return any(entry.when and _applies(entry, case, device, finding) for entry in spec.known)


def known_reason(
    spec: Spec,
    case: Case,
    device: str,
    finding: Finding,
    wrong: Tensor | None = None,
    evidence: object = None,
) -> str | None:
    """The reason of the known failure that covers the finding, or None.

    Entries that apply to single elements must together cover every wrong one.
    """
    uncovered = wrong
    for entry in (entry for entry in spec.known if _applies(entry, case, device, finding)):
        covered = _when(entry, case)
        if uncovered is None or not broadcasts(covered.shape, uncovered.shape):
            covered = covered.any()
        if entry.cause and covered.any():
            if not isinstance(evidence, Compared):
                continue
            left = unexplained(evidence.comparison, entry.cause)
            covered = covered & ~(evidence.part.spread(left) if evidence.part else left)
        if covered.all() if uncovered is None else not (uncovered := uncovered & ~covered).any():
            return entry.reason
    return None


def may_cover(spec: Spec, case: Case, device: str, finding: Finding, shape: torch.Size) -> Tensor:
    """The elements of a result at which the `when` of an entry for such a finding holds."""
    covered = torch.zeros(shape, dtype=torch.bool)
    for entry in (entry for entry in spec.known if _applies(entry, case, device, finding)):
        if entry.when and broadcasts((own := _when(entry, case)).shape, shape):
            covered |= own
    return covered


def _when(entry: Known, case: Case) -> Tensor:
    if entry.when is None:
        return torch.tensor(True)
    inputs: dict[str, Any] = {"upstream": [_float64_view(o) for o in case.upstream.values()]}
    if (dtype := torch_dtype(case.dtype)).is_floating_point or dtype.is_complex:
        inputs["finfo"] = torch.finfo(dtype)
    inputs |= case.sizes | {name: _float64_view(o) for name, o in case.tensors.items()}
    result = entry.when.evaluate(inputs)
    if not isinstance(result, Tensor | np.ndarray | np.generic | bool | int | float):
        raise not_a_boolean(entry.when, result)
    return torch.as_tensor(result).bool()


def _float64_view(operand: Operand) -> Tensor:
    """In float64, with the strides that the op got, since a bug may depend on them."""
    return Guarded(replace(operand, values=widen(operand.values)), torch.device("cpu"), 0).tensor


def _applies(entry: Known, case: Case, device: str, finding: Finding) -> bool:
    # Under Triton's interpreter, a store that is out of bounds is stopped before the guard band.
    kinds = {finding.kind, *[Kind.OUT_OF_BOUNDS] * (finding.kind == Kind.STRAY_STORE)}
    return (
        finding.check in entry.checks
        and (not entry.subjects or finding.subject in entry.subjects)
        and (not entry.kinds or not kinds.isdisjoint(entry.kinds))
        and entry.is_expected(case.dtype, device, torch.__version__)
    )
