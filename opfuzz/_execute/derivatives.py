"""Derivatives past the first backward, taken in the same way of the op and of the reference."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

# From the inputs that are differentiated, to the outputs.
Call = Callable[[Sequence[Tensor]], Sequence[object]]


def directions(like: Sequence[Tensor], seed: int) -> list[Tensor]:
    """Ordinary random values, in each tensor's own shape and dtype."""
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
    pulls: Mapping[int, Tensor],
    roots: Sequence[Tensor],
    create_graph: bool = False,
) -> list[Tensor | None]:
    """The gradient of each root, or None where none arrives."""
    pairs = [(outputs[index], pull) for index, pull in pulls.items() if index < len(outputs)]
    used = [(out, pull) for out, pull in pairs if isinstance(out, Tensor) and out.requires_grad]
    if not used:
        return [None] * len(roots)
    ends, weights = zip(*used)
    return list(
        torch.autograd.grad(ends, roots, weights, create_graph=create_graph, allow_unused=True)
    )


def second_order(
    call: Call, inputs: Sequence[Tensor], pulls: Mapping[int, Tensor], along: Sequence[Tensor]
) -> list[Tensor | None]:
    """The gradient of the backward itself, for each input and then each upstream gradient."""
    roots = [tensor.requires_grad_() for tensor in (*inputs, *pulls.values())]
    gradients = pull_back(call(inputs), pulls, inputs, create_graph=True)
    return pull_back(gradients, dict(enumerate(along)), roots)


def forward_mode(
    call: Call, inputs: Sequence[Tensor], pulls: Mapping[int, Tensor], along: Sequence[Tensor]
) -> list[Tensor | None]:
    """The tangent of each output that has an upstream gradient."""
    with forward_ad.dual_level():
        # A tangent takes its input's layout, which a broadcast one could not hold.
        primals = [tensor.clone() if 0 in tensor.stride() else tensor for tensor in inputs]
        outputs = call(list(map(forward_ad.make_dual, primals, along)))
        ends = [outputs[index] if index < len(outputs) else None for index in pulls]
        return [forward_ad.unpack_dual(e).tangent if isinstance(e, Tensor) else None for e in ends]


def nested_forward_mode(
    call: Call, inputs: Sequence[Tensor], pulls: Mapping[int, Tensor], along: Sequence[Tensor]
) -> list[Tensor | None]:
    """The tangent of each of those tangents. Only `torch.func` can nest them."""

    def outputs(*primals: Tensor) -> list[object]:
        found = call(primals)
        return [found[index] for index in pulls]

    def tangents(*primals: Tensor) -> object:
        return torch.func.jvp(outputs, primals, tuple(along))[1]

    primals = tuple(tensor.clone() if 0 in tensor.stride() else tensor for tensor in inputs)
    return list(torch.func.jvp(tangents, primals, tuple(along))[1])


Derivative = Callable[
    [Call, Sequence[Tensor], Mapping[int, Tensor], Sequence[Tensor]], list[Tensor | None]
]
