"""Adapts a saved case to its spec, which may have been edited since."""

from dataclasses import replace

from opfuzz._core.case import Case
from opfuzz._core.errors import CaseError
from opfuzz._spec import sizes
from opfuzz._spec.model import Spec


def fitted(spec: Spec, case: Case) -> Case:
    """The case with exactly the spec's input and dim names, in the spec's order."""
    absent = {n for n, t in spec.tensors.items() if t.optional and case.inputs.get(n) is None}
    if (
        case.inputs.keys() != spec.inputs.keys()
        or case.tensors.keys() != spec.tensors.keys() - absent
    ):
        raise CaseError(
            f"the case has the inputs ({', '.join(case.inputs)}), "
            f"but {spec.path} has ({', '.join(spec.inputs)})."
        )
    # A dim that was renamed gets its size from the tensors' shapes.
    by_shape = {
        entry.text: size
        for name, tensor in spec.tensors.items()
        if None not in tensor.shape and name not in absent and not tensor.broadcast
        for entry, size in zip(tensor.shape, case.tensors[name].shape)
        if entry
    }
    dims: dict[str, int] = {}
    for name, dim in spec.dims.items():
        size = case.dims.get(name, by_shape.get(name))
        dims[name] = sizes.dim_options(dim, dims)[0] if size is None else size
    free = sizes.free_sizes(case.dims)
    inputs = {name: case.inputs[name] for name in spec.inputs}
    return replace(
        case,
        dims=dims | {sizes.free_name(index): size for index, size in enumerate(free)},
        inputs=inputs,
        earlier=tuple(fitted(spec, other) for other in case.earlier),
        between=tuple(fitted(spec, other) for other in case.between),
    )
