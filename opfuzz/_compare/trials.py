"""Tries the reference on other sizes and values, to learn which it accepts."""

import contextlib
import functools
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_leaves

from opfuzz._compare.problem import Example, Problem, Sizes, Slot, mapped
from opfuzz._compare.structures import structure_of
from opfuzz._core.case import computable, same_bits
from opfuzz._execute.results import as_tensor, leaves
from opfuzz._oracle import aten
from opfuzz._oracle.casts import KeepFloat64
from opfuzz._oracle.tape import in_float64

# With more work than this, a trial is made on the meta device, if the reference allows that.
_REAL_WORK = 2**21
# With no more input elements and no larger size, it is not even measured first.
_SMALL_INPUTS, _SMALL_SIZE = 2**12, 2**8
# A larger input repeats its first slice, and takes little memory.
_LARGE_INPUT = 2**20
# A call of an operator costs as much as so many elements, and an element as so many products.
WORK_PER_CALL, _PRODUCTS_PER_ELEMENT = 300, 32

Maker = Callable[[tuple[int, ...], Sizes], Tensor]


@dataclass
class Tried:
    outputs: list[Tensor] = field(default_factory=list)
    # The elements of the parameters, and those that the reference reads and computes.
    parameters: int = 0
    work: int = 0
    calls: int = 0
    operators: set[str] = field(default_factory=set)
    # By name, the inputs that it wrote to, and whether it returned them.
    mutated: dict[str, bool] = field(default_factory=dict)
    is_random: bool = False

    @property
    def has_nan(self) -> bool:
        return any(not out.is_meta and computable(out).isnan().any() for out in self.outputs)

    def is_same(self, other: "Tried | None") -> bool:
        return other is not None and all(map(same_bits, self.outputs, other.outputs))


class _Meter(aten.DispatchMode):
    def __init__(self, tried: Tried) -> None:
        super().__init__()
        self._tried = tried

    def __torch_dispatch__(
        self, operator: aten.Operator, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result, name, tried = operator(*args, **kwargs or {}), aten.name_of(operator), self._tried
        tried.calls += 1
        tried.operators.add(name)
        made = sum(part.numel() for part in tree_leaves(result) if isinstance(part, Tensor))
        if name == "convolution":
            if args[6] and args[0].shape[1] != args[1].shape[0]:
                # The meta device does not check this for a transposed convolution.
                raise RuntimeError("the input and the weight differ in their channels")
            made += made * args[1][:1].numel() // _PRODUCTS_PER_ELEMENT
        elif name in ("mm", "bmm", "addmm", "baddbmm"):
            made += made * args[-1].shape[-2] // _PRODUCTS_PER_ELEMENT
        tried.work += WORK_PER_CALL + (0 if operator.is_view else made)
        return result


class Trials:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        # By name, how to make each tensor's values, and each scalar that follows from those.
        self.makers: dict[str, Maker] = {t.name: _like_example(t) for t in problem.tensors}
        self.derived: dict[str, Callable[[Mapping[str, Tensor]], int]] = {}
        # Why the latest trial was rejected.
        self.error: BaseException | None = None
        # A trial that was accepted. Others must give results of the same ranks, and no new NaN.
        self.first: Tried | None = None

    def accepts(self, sizes: Sizes, makers: Mapping[str, Maker] | None = None) -> Tried | None:
        tried, first = self.run(sizes, makers), self.first
        if not (tried and first):
            return tried
        has_same_ranks = [o.dim() for o in tried.outputs] == [o.dim() for o in first.outputs]
        return tried if has_same_ranks and (first.has_nan or not tried.has_nan) else None

    def run(
        self, sizes: Sizes, makers: Mapping[str, Maker] | None = None, in_own_dtypes: bool = False
    ) -> Tried | None:
        """None if the reference raises, or a constraint is false."""
        largest = max((size for size in sizes.values() if type(size) is int), default=0)
        is_small = largest <= _SMALL_SIZE and self.problem.elements(sizes) <= _SMALL_INPUTS
        if not (is_small or makers) and self.runs_on_meta:
            measured = self._run(sizes, {}, "meta", in_own_dtypes)
            if not measured or measured.work > _REAL_WORK:
                return measured
        return self._run(sizes, makers or {}, "cpu", in_own_dtypes)

    @functools.cached_property
    def runs_on_meta(self) -> bool:
        """A reference that reads values, as with `.item()`, does not."""
        return self._run(self.problem.example, {}, "meta", False) is not None

    def _run(
        self, sizes: Sizes, makers: Mapping[str, Maker], device: str, in_own_dtypes: bool
    ) -> Tried | None:
        torch.default_generator.manual_seed(0)
        try:
            with warnings.catch_warnings(action="ignore"), torch.no_grad():
                tensors = {
                    t.name: self._tensor(t, sizes, makers, device, in_own_dtypes)
                    for t in self.problem.tensors
                }
                return self._call(sizes, tensors, device, in_own_dtypes)
        except (Exception, SystemExit) as error:
            self.error = error
            return None

    def _tensor(
        self, example: Example, sizes: Sizes, makers: Mapping[str, Maker], device: str, is_own: bool
    ) -> Tensor:
        shape, dtype = example.shape_at(sizes), example.dtype
        if not (is_own or example.is_exact):
            dtype = torch.complex128 if dtype.is_complex else torch.float64
        if device == "meta":
            return torch.empty(shape, dtype=dtype, device=device)
        stored = list(shape)
        for axis in range(len(shape) - 1):
            stored[axis] = 1 if math.prod(stored) > _LARGE_INPUT else shape[axis]
        make = makers.get(example.name) or self.makers[example.name]
        return make(tuple(stored), sizes).to(dtype).expand(shape)

    def _call(self, sizes: Sizes, tensors: dict[str, Tensor], device: str, is_own: bool) -> Tried:
        def value(leaf: Any) -> Any:
            if isinstance(leaf, Example):
                return tensors[leaf.name]
            return sizes[leaf] if isinstance(leaf, Slot) else leaf

        problem, tried = self.problem, Tried(work=self.problem.elements(sizes))
        inputs = {name: mapped(given, value) for name, given in problem.inputs.items()}
        inputs |= {name: derive(tensors) for name, derive in self.derived.items()}
        known = {name: sizes[slot] for name, slot in problem.axes.items()} | inputs
        for constraint in problem.constraints:
            if not torch.as_tensor(eval(constraint, {"torch": torch, **known})).all():
                raise ValueError(f"the constraint `{constraint}` is false")
        keywords = {keyword: inputs.pop(name) for name, keyword in problem.keywords.items()}
        function = problem.reference
        if problem.is_module:
            with torch.device(device):
                module = (
                    function if problem.init is None else function(*mapped(problem.init, value))
                )
            dtypes = (t.dtype for t in tensors.values() if t.is_floating_point())
            dtype = next(dtypes, torch.float32) if is_own else torch.float64
            state = _state(module, device, dtype)
            tried.parameters = sum(parameter.numel() for parameter in module.parameters())
            tried.work += tried.parameters

            def function(*args: Any, **kwargs: Any) -> Any:
                return torch.func.functional_call(module, state, args, kwargs)

        # Not every operator counts its writes: batch norm does not, for its running statistics.
        versions = {name: tensor._version for name, tensor in tensors.items()}
        copies = {
            n: t.clone() for n, t in tensors.items() if t.is_cpu and t.numel() <= _LARGE_INPUT
        }
        rng_state = torch.get_rng_state()
        with contextlib.nullcontext() if is_own else _in_float64(device), _Meter(tried):
            result = function(*inputs.values(), **keywords)
        tried.is_random = not torch.equal(rng_state, torch.get_rng_state())
        found = [leaf for _, leaf in leaves(result)]
        tried.outputs = [tensor for leaf in found if (tensor := as_tensor(leaf)) is not None]
        for name, tensor in tensors.items():
            before = copies.get(name, tensor)
            if tensor.shape != before.shape:
                raise ValueError(f"it resized {name}")
            if tensor._version != versions[name] or (
                name in copies and not same_bits(tensor, before)
            ):
                tried.mutated[name] = any(out is tensor for out in found)
        if len(tried.outputs) < len(found) or not (found or tried.mutated):
            raise TypeError(f"the result is a {type(result).__name__}, not a tensor or tensors")
        tried.outputs = tried.outputs or [tensors[name] for name in tried.mutated]
        return tried


@contextlib.contextmanager
def _in_float64(device: str) -> Iterator[None]:
    """As the judge runs a reference."""
    casts = torch.device(device) if device == "meta" else KeepFloat64()
    with in_float64(), sdpa_kernel(SDPBackend.MATH), casts:
        yield


def _state(module: nn.Module, device: str, dtype: torch.dtype) -> dict[str, Tensor]:
    """Copies, so that the caller's module is not changed."""
    return {
        name: tensor.to(device, dtype if tensor.is_floating_point() else None, copy=True)
        for name, tensor in (*module.named_parameters(), *module.named_buffers())
    }


def filled(value: float) -> Maker:
    return lambda shape, sizes: torch.full(shape, value, dtype=torch.tensor(value).dtype)


def drawn_from(pool: Tensor) -> Maker:
    return lambda shape, sizes: pool[torch.randint(len(pool), shape)]


def _like_example(example: Example) -> Maker:
    if example.is_exact:
        return filled(1)
    sample, structure = example.sample, structure_of(example)
    pool = torch.linspace(0.1, 0.9, 61) if sample is None else sample.flatten()[: 2**12]
    pool = pool[pool.isfinite()] if pool.isfinite().any() else pool
    draw = drawn_from(pool[pool != 0] if structure and pool.any() else pool)
    return (lambda shape, sizes: structure.impose(draw(shape, sizes))) if structure else draw
