"""Makes one call on a side stream, or from a captured graph.

Exported scripts hold a copy of these functions, so they use only torch and each other. `gpu` is a
module such as `torch.cuda`, and `decoys` are other valid values for the input `tensors`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves


def _elements(tensor: Tensor) -> Tensor:
    """Each element once, in a view that can be written to unseen by autograd."""
    return tensor.data[tuple(slice(None) if step else slice(0, 1) for step in tensor.stride())]


def _load(tensors: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    for tensor, new in zip(tensors, values):
        with torch.inference_mode(tensor.is_inference()):
            part = _elements(tensor)
            part.copy_(new[tuple(map(slice, part.shape))])


def _on_side_stream(
    gpu: Any,
    side: Any,
    call: Callable[[], Any],
    tensors: Sequence[Tensor],
    decoys: Sequence[Tensor],
    hold: Callable[[], None],
) -> Any:
    """The inputs hold the decoys for as long as `hold` keeps the side stream waiting.

    torch's own streams and the default stream never wait for each other. So a kernel that does not
    wait for the current stream reads the decoys.
    """

    def late(upstream: Tensor | None) -> Tensor | None:
        # Autograd runs a backward, and this hook, on the stream of its forward.
        if upstream is None or upstream.layout != torch.strided:
            return None
        # In the same layout, or a fault that needs another one would be blamed on the stream.
        shape, strides, offset = upstream.shape, upstream.stride(), upstream.storage_offset()
        span = offset + sum(max(n - 1, 0) * step for n, step in zip(shape, strides)) + 1
        blank = upstream.new_empty(span).as_strided(shape, strides, offset)
        _elements(blank).zero_()
        hold()
        _load([blank], [upstream])
        return blank

    values = [_elements(tensor).clone() for tensor in tensors]
    _load(tensors, decoys)
    plain = torch.empty(0, device=side.device)
    gpu.synchronize()
    try:
        with gpu.stream(side):
            hold()
            _load(tensors, values)
            result = call()
            parts = [
                part
                for part in {id(part): part for part in tree_leaves([result, *tensors])}.values()
                if type(part) is type(plain) and part.device == plain.device
                if part.layout == torch.strided and not (part.is_nested or part.is_quantized)
            ]
            # What the caller's next kernel would read. Work on other streams may not be done yet.
            seen = [_elements(part).clone() for part in parts]
    finally:
        side.synchronize()
        gpu.synchronize()
    _load(parts, seen)
    gpu.synchronize()
    for part in parts:
        if part.grad_fn:
            part.register_hook(late)
    return result


def _from_graph(
    gpu: Any,
    side: Any,
    call: Callable[[], Any],
    tensors: Sequence[Tensor],
    decoys: Sequence[Tensor],
    is_random: bool,
) -> Any:
    """Warms up, captures and replays with the decoys. Then replays with the inputs' own values."""
    generator = gpu.default_generators[side.device.index]
    state, values = generator.get_state(), [_elements(tensor).clone() for tensor in tensors]

    def start_from(new: Sequence[Tensor]) -> None:
        gpu.synchronize()
        _load(tensors, new)
        gpu.synchronize()

    def drawn(step: Callable[[], Any]) -> str:
        start_from(values)
        made = step()
        parts = tree_leaves(list(tensors) if made is None else made)
        return repr([part.cpu().tolist() for part in parts if torch.is_tensor(part)])

    with gpu.stream(side):
        for _ in range(2):
            start_from(decoys)
            call()
        start_from(decoys)
        # Only this returns the memory of earlier graphs.
        gpu.empty_cache()
        graph = gpu.CUDAGraph()
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            try:
                result = call()
            finally:
                graph.capture_end()
        except Exception as error:
            # If the op raised, ending the capture fails too, and says less.
            raise AssertionError("the op cannot be captured") from error.__context__ or error
        # The first replay leaves a workspace used, as it is for every later one.
        graph.replay()
        if is_random:
            replays = (drawn(lambda: graph.replay() or result) for _ in range(64))
            first = next(replays)
            if all(other == first for other in replays):
                # By chance, both happen less than once in 10^12 cases.
                calls = [drawn(call) for _ in range(64)]
                if max(map(calls.count, calls)) <= 32:
                    raise AssertionError("every replay gives the same draws")
        start_from(values)
        generator.set_state(state)
        graph.replay()
        gpu.synchronize()
    return result


def capture_error(error: BaseException | None) -> BaseException | None:
    """What broke the capture, if that is what this error tells of."""
    is_ours = isinstance(error, AssertionError) and str(error) == "the op cannot be captured"
    return error.__cause__ if error and is_ours else None


def repeats_draws(error: BaseException | None) -> bool:
    return isinstance(error, AssertionError) and str(error) == "every replay gives the same draws"


# For each way to call the op, the functions that it takes. The last one makes the call.
SIDE_STREAM: tuple[Callable[..., Any], ...] = _elements, _load, _on_side_stream
GRAPH: tuple[Callable[..., Any], ...] = _elements, _load, _from_graph
