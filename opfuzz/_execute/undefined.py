"""The masks that a spec gives as `unused`."""

import torch
from torch import Tensor

from opfuzz._core.case import Case, computable
from opfuzz._spec.expression import Expression
from opfuzz._spec.model import Spec
from opfuzz._spec.sizes import broadcasts


def mask_of(expression: Expression, case: Case) -> Tensor:
    tensors = {name: computable(operand.values).clone() for name, operand in case.tensors.items()}
    mask = expression.evaluate(case.sizes | tensors)
    if not isinstance(mask, bool) and getattr(mask, "dtype", None) != torch.bool:
        raise expression.place.error(
            f"`{expression.text}` must give a tensor of booleans, true where an element is unused."
        )
    return torch.as_tensor(mask)


def fitted_mask(expression: Expression, case: Case, shape: torch.Size) -> Tensor:
    mask = mask_of(expression, case)
    if not broadcasts(tuple(mask.shape), tuple(shape)):
        raise expression.place.error(
            f"`{expression.text}` has shape {list(mask.shape)}, which does not broadcast to "
            f"{list(shape)}. Add the missing dims, as in `(...)[:, :, None]`."
        )
    return mask.expand(shape)


def without_undefined(spec: Spec, case: Case, index: int, output: Tensor) -> Tensor:
    """Zeroes what the op may leave undefined. An output of the wrong shape is reported later."""
    if not (unused := spec.output(index).unused):
        return output
    mask = mask_of(unused, case)
    fits = broadcasts(tuple(mask.shape), tuple(output.shape))
    return torch.where(mask, output.new_zeros(()), output) if fits else output
