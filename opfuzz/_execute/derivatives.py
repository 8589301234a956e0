"""Second-order and forward-mode derivatives, taken in the same way of the op and the reference."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

# From the inputs that are differentiated, to the outputs.
Call = Callable[[Sequence[Tensor]], Sequence[object]]
# Takes the call, its inputs, the upstream gradients by position, and for each input a vector to
# multiply the Jacobian or the Hessian by.
Derivative = Callable[
    [Call, Sequence[Tensor], Mapping[int, Tensor], Sequence[Tensor]], list[Tensor | None]
]


def directions(like: Sequence[Tensor], seed: int) -> list[Tensor]:
    """Standard normal values, in each tensor's own shape and dtype."""
    found = []
    for index, tensor in enumerate(like):
        parts = np.random.default_rng([seed, index]).standard_normal((*tensor.shape, 2))
        values = torch.view_as_complex(torch.from_numpy(parts))
        found.append((values if tensor.is_complex() else values.real).to(tensor.dtype).contiguous())
    return found


def custom_nodes(outputs: Iterable[Tensor]) -> Iterator[Any]:
    """Each `autograd.Function` in the outputs' graph, in Python or C++."""
    pending, seen = [output.grad_fn for output in outputs], set()
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            if isinstance(node, torch.autograd.function.FunctionCtx) or "CppNode" in node.name():
                yield node
            seen.add(node)
            pending += [following for following, _ in node.next_functions]


def pull_back(
    outputs: Sequence[object],
    grad_outputs: Mapping[int, Tensor],
    roots: Sequence[Tensor],
    create_graph: bool = False,
) -> list[Tensor | None]:
    """The vector-Jacobian product for each root, or None where no gradient reaches it."""
    pairs = [(outputs[index], grad) for index, grad in grad_outputs.items() if index < len(outputs)]
    used = [(out, grad) for out, grad in pairs if isinstance(out, Tensor) and out.requires_grad]
    if not used:
        return [None] * len(roots)
    ends, grads = zip(*used)
    return list(
        torch.autograd.grad(ends, roots, grads, create_graph=create_graph, allow_unused=True)
    )


def second_order(
    call: Call,
    inputs: Sequence[Tensor],
    grad_outputs: Mapping[int, Tensor],
    vectors: Sequence[Tensor],
) -> list[Tensor | None]:
    """The gradient of the backward itself, for each input and then each upstream gradient."""
    roots = [tensor.requires_grad_() for tensor in (*inputs, *grad_outputs.values())]
    gradients = pull_back(call(inputs), grad_outputs, inputs, create_graph=True)
    return pull_back(gradients, dict(enumerate(vectors)), roots)


def forward_mode(
    call: Call,
    inputs: Sequence[Tensor],
    grad_outputs: Mapping[int, Tensor],
    vectors: Sequence[Tensor],
) -> list[Tensor | None]:
    """The tangent of each output that has an upstream gradient."""
    with forward_ad.dual_level():
        outputs = call(list(map(forward_ad.make_dual, _primals(inputs), vectors)))
        ends = [outputs[index] if index < len(outputs) else None for index in grad_outputs]
        return [forward_ad.unpack_dual(e).tangent if isinstance(e, Tensor) else None for e in ends]


def nested_forward_mode(
    call: Call,
    inputs: Sequence[Tensor],
    grad_outputs: Mapping[int, Tensor],
    vectors: Sequence[Tensor],
) -> list[Tensor | None]:
    """Forward mode applied twice, which only `torch.func` can do."""

    def outputs(*primals: Tensor) -> list[object]:
        found = call(primals)
        return [found[index] for index in grad_outputs]

    def tangents(*primals: Tensor) -> object:
        return torch.func.jvp(outputs, primals, tuple(vectors))[1]

    return list(torch.func.jvp(tangents, _primals(inputs), tuple(vectors))[1])


def _primals(inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """A tangent takes its input's strides, and could not be stored with a stride of 0."""
    return tuple(tensor.clone() if 0 in tensor.stride() else tensor for tensor in inputs)
