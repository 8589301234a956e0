"""Other valid values for a case's tensors, in the same shapes and layouts."""

from dataclasses import replace

import numpy as np
import torch

from opfuzz._core.case import Case
from opfuzz._core.errors import SpecError
from opfuzz._generate.tensor_input import TensorInput
from opfuzz._spec.model import Spec


def knows_valid_values(spec: Spec) -> bool:
    """False for the spec that `assert_correct` makes from a reference, which has only shapes."""
    has_limits = any(t.range or t.values or t.custom_values for t in spec.tensors.values())
    return bool(has_limits or spec.dims or not spec.op.place.given)


def decoy_of(spec: Spec, case: Case) -> Case:
    """A tensor keeps its values if they decide a size, or if no others are found for it."""
    is_known, rng = knows_valid_values(spec), np.random.default_rng([case.seed, 1])
    decoy = replace(case, earlier=(), between=(), upstream={})
    # A tensor that is made from others comes after them.
    for name in sorted(case.tensors.keys() - spec.sizing, key=lambda name: _order(spec, name)):
        operand = case.tensors[name]
        values = torch.zeros_like(operand.values)
        if is_known:
            source = TensorInput.of(spec, decoy, name)
            try:
                values = source.generate(rng, operand.shape, "ordinary", "contiguous", True).values
            except SpecError:
                continue
            once = tuple(slice(None) if step else slice(0, 1) for step in operand.strides)
            values = values[once].expand(operand.shape).contiguous()
            if values.dtype != operand.values.dtype or not source.holds(values):
                continue
        decoy = decoy.with_operand(name)(replace(operand, values=values))
    # One that kept its values may not fit the others' new ones.
    made = (n for n in case.tensors if spec.tensors[n].sorts or spec.tensors[n].custom_values)
    is_valid = all(TensorInput.of(spec, decoy, n).holds(decoy.tensors[n].values) for n in made)
    return decoy if is_valid else replace(decoy, inputs=case.inputs)


def _order(spec: Spec, name: str) -> tuple[bool, int]:
    tensor = spec.tensors[name]
    return bool(tensor.near or tensor.sorts or tensor.custom_values), list(spec.tensors).index(name)
