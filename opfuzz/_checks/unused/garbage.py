"""Decides which elements of a case are unused, and fills them."""

import math
from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from opfuzz._core.case import Case, Operand, widen
from opfuzz._core.formats import format_of
from opfuzz._execute.undefined import fitted_mask
from opfuzz._oracle.comparison import distance
from opfuzz._oracle.reads import unread
from opfuzz._oracle.reference import Reference
from opfuzz._spec import sizes
from opfuzz._spec.model import Spec

Masks = Mapping[str, Tensor]


def unused_masks(spec: Spec, case: Case, reference: Reference) -> dict[str, Tensor]:
    """Only for the tensors that have an unused element."""
    marked = {name: spec.tensors[name].unused for name in case.tensors}
    names = [name for name, unused in marked.items() if unused is True]
    masks = unread(reference, names, spec.written) if names else {}
    for name, unused in marked.items():
        operand = case.tensors[name]
        if not isinstance(unused, bool):
            masks[name] = fitted_mask(unused, case, operand.values.shape)
        # The elements of a broadcast layout share their memory.
        shared = [dim for dim, stride in enumerate(operand.strides) if not stride]
        if name in masks and shared:
            masks[name] = masks[name].all(shared, keepdim=True).expand(operand.shape)
    return {name: masks[name] for name in marked if name in masks and masks[name].any()}


def garbage_for(spec: Spec, case: Case, name: str) -> Tensor:
    """One value, chosen by the case's seed, so that shrinking and replay keep it."""
    dtype, padding = case.tensors[name].values.dtype, spec.tensors[name].padding
    if padding:
        return torch.tensor(sizes.number(padding, case.sizes_with(padding.reads))).to(dtype)
    info = format_of(dtype)
    if info.family in ("integer", "bool"):
        options = [info.max, max(info.min, -1), info.max // 2, info.min or info.max]
        return torch.tensor(options[case.seed % len(options)]).to(dtype)
    # NaN shows in any sum. The others survive a maximum that skips NaN.
    options = [math.nan, math.inf, math.nan, info.max, math.nan, -math.inf, math.nan, info.min]
    return torch.tensor(options[case.seed % len(options)], dtype=torch.float64).to(dtype)


def with_garbage(spec: Spec, case: Case, masks: Masks) -> Case:
    def filled(name: str, operand: Operand) -> Operand:
        values = torch.where(masks[name], garbage_for(spec, case, name), operand.values)
        return replace(operand, values=values.contiguous())

    inputs = {name: filled(name, case.tensors[name]) for name in masks}
    return replace(case, inputs={**case.inputs, **inputs}, earlier=(), between=())


def restored(
    spec: Spec, clean: Case, dirty: Case, masks: Masks, kept: Tensor, result: Tensor
) -> Tensor:
    """An op that works in place returns the garbage that it left alone. This takes that out.

    `kept` is the clean call's result. An element is left alone if both calls return their input.
    """
    restored = widen(result)
    for name in masks.keys() & spec.written:
        before, after = (case.tensors[name].values for case in (clean, dirty))
        if before.shape == result.shape and before.numel():
            is_left = (distance(kept, widen(before)) == 0) & (
                distance(widen(result), widen(after)) == 0
            )
            restored = torch.where(masks[name] & is_left, kept, restored)
    return restored


def reference_agrees(spec: Spec, clean: Case, masks: Masks, reference: Reference) -> bool:
    """Confirms that the reference ignores the elements in which `unread` saw no read."""
    masks = {name: mask for name, mask in masks.items() if spec.tensors[name].unused is True}
    if not masks:
        return True
    dirty = with_garbage(spec, clean, masks)
    try:
        results = reference.at({n: widen(dirty.tensors[n].values) for n in masks}).values()
    except Exception:
        return False
    return all(
        truth.shape == result.shape
        and torch.allclose(
            restored(spec, clean, dirty, masks, widen(truth), result), widen(truth), 0, 0, True
        )
        for truth, result in zip(reference.values(), results)
    )


def reference_needs(spec: Spec, name: str, mask: Tensor, reference: Reference) -> bool:
    """Whether other finite values under a given mask change the reference's result."""
    if spec.tensors[name].unused is True or name in spec.written:
        return False
    given = reference.inputs[name]
    try:
        results = reference.at({name: given.where(~mask, (given == 0).to(given.dtype))}).values()
    except Exception:
        return False
    return any(
        truth.shape != result.shape or bool((distance(widen(result), widen(truth)) > 0).any())
        for truth, result in zip(reference.values(), results)
    )
