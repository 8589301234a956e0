"""Calls the op on one case, forward and backward, and records what happened."""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from opfuzz._core.case import Case, Operand, is_inexact, same_bits
from opfuzz._core.errors import OpfuzzError
from opfuzz._execute import device as devices
from opfuzz._execute import rng
from opfuzz._execute.custom_ops import CustomCall, Recorder
from opfuzz._execute.derivatives import Derivative, custom_nodes
from opfuzz._execute.guards import BAND, Allocations, Guarded
from opfuzz._execute.guest import is_for_host
from opfuzz._execute.isolation import Isolation
from opfuzz._execute.results import Unreadable, as_tensor, leaves, readable, rebuild, to_host
from opfuzz._generate.build import upstream_for
from opfuzz._spec.expression import Expression
from opfuzz._spec.model import Spec

_NO_BACKWARD = re.compile(
    r"derivative for .* is not implemented|no autograd formula|must implement either the backward"
)

# Told the phase that starts, and the case as far as it is known, in case the process dies in it.
Watcher = Callable[[str, Case | None], None]


@dataclass
class Outcome:
    """What the op did. Every tensor is a copy on the CPU."""

    # The case, now with the upstream gradients and the RNG state that were used.
    case: Case
    result: Any = None
    outputs: dict[str, Any] = field(default_factory=dict)
    # Outputs that are inputs with `mutated: output`, which the op did not also return.
    buffers: tuple[str, ...] = ()
    # Outputs that the op left on another device.
    strays: dict[str, str] = field(default_factory=dict)
    # None when there was no backward, for the reason in `no_gradient`.
    gradients: dict[str, Tensor | None] | None = None
    no_gradient: str | None = None
    # Whether someone wrote a part of the backward, and not autograd alone.
    has_own_backward: bool = False
    # None where that says nothing of the op, as when it only hands an input back.
    has_backward: bool | None = None
    # By position, the floating outputs that had no part in the backward, and whether an
    # `autograd.Function` has several outputs, and so may have marked them as non-differentiable.
    detached: tuple[int, ...] = ()
    may_mark_outputs: bool = False
    # By operand, the elements that changed inside it and outside it.
    damage: dict[str, tuple[int, int]] = field(default_factory=dict)
    overwritten: list[str] = field(default_factory=list)
    error: BaseException | None = None
    phase: str = "forward"
    # Whether a random op drew from Python's or NumPy's generator.
    uses_library_rng: bool = False

    @property
    def tensors(self) -> dict[str, Tensor]:
        """The outputs and the gradients, by label."""
        gradients = {f"{name}.grad": value for name, value in (self.gradients or {}).items()}
        return {k: v for k, v in (self.outputs | gradients).items() if isinstance(v, Tensor)}


@dataclass
class _Live:
    """One call's tensors, on the device."""

    guards: dict[str, Guarded]
    roots: dict[str, Tensor]
    result: Any
    outputs: dict[str, Any]
    buffers: tuple[str, ...]
    differentiable: dict[int, Tensor]
    overruns: dict[str, int]


class _Intermediate(torch.autograd.Function):
    """Makes a tensor a non-leaf that the op may overwrite, without copying it."""

    @staticmethod
    def forward(ctx: Any, root: Tensor, holder: list[Tensor]) -> Tensor:
        return holder[0]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient, None


def wants_gradient(spec: Spec, case: Case) -> list[str]:
    if "gradient" not in spec.checks:
        return []
    return [n for n, o in case.tensors.items() if spec.tensors[n].grad and is_inexact(o.values)]


def pass_on_unless_the_ops(error: BaseException) -> None:
    """Neither a lack of memory nor opfuzz's own objection is a fault of the op."""
    if isinstance(error, OpfuzzError) or is_for_host(error) or devices.is_out_of_memory(error):
        raise error


@dataclass
class Runner:
    spec: Spec
    device: torch.device
    watch: Watcher
    # The spec's op, or a compiled form of it.
    op: Callable[[dict[str, Any]], Any]
    isolation: Isolation
    # Whether what the op allocates is poisoned, and the bytes of poison beside each input.
    poisons: bool = True
    band: int = BAND

    def guarded(self, operand: Operand, case: Case) -> Guarded:
        return Guarded(operand, self.device, case.poison, self.band)

    def run(self, case: Case) -> Outcome:
        for earlier in case.earlier:
            self.run(earlier)
        outcome = self._attempt(case, wants_gradient(self.spec, case))
        error = outcome.error
        if error and outcome.phase == "forward" and wants_gradient(self.spec, case):
            # Such as a call of numpy(), or an out= argument.
            refuses_autograd = re.search(r"requires? grad|automatic differentiation", str(error))
            if refuses_autograd and not (plain := self._attempt(case, [])).error:
                why = "the op refuses inputs that require grad"
                return replace(plain, no_gradient=why, has_backward=False)
        return outcome

    def run_for_inference(self, outcome: Outcome) -> Outcome | None:
        """The same call with no input that requires grad, if that turns out otherwise."""
        plain = self._attempt(replace(outcome.case, between=()), [])
        is_same = (
            not plain.error
            and plain.outputs.keys() == outcome.outputs.keys()
            and all(map(_is_same, plain.outputs.values(), outcome.outputs.values()))
            and all(
                not any(damage) or damage == outcome.damage.get(name)
                for name, damage in plain.damage.items()
            )
        )
        return None if is_same else replace(plain, case=outcome.case)

    def differentiate(
        self, case: Case, derivative: Derivative, names: Sequence[str], along: Sequence[Tensor]
    ) -> list[Tensor | None] | BaseException:
        """Gives what the op raised, if it did."""
        tensors = self._on_device(case)
        pulls = {i: self.guarded(o, case).tensor for i, o in case.upstream.items()}
        along = [direction.to(self.device) for direction in along]

        def call(inputs: Sequence[Tensor]) -> list[object]:
            specs = self.spec.tensors
            given = tensors | {
                n: t.clone() if specs[n].mutated else t for n, t in zip(names, inputs)
            }
            found = [leaf for _, leaf in leaves(self.op(case.sizes | given))]
            return found or [given[name] for name in given if specs[name].mutated == "output"]

        try:
            with self._calling("backward", case):
                results = derivative(call, [tensors[name] for name in names], pulls, along)
        except OpRaised as raised:
            return raised.__cause__ or raised
        return [None if result is None else to_host(result) for result in results]

    def accepts(self, case: Case, changes: Mapping[str, Expression]) -> bool:
        """Whether the op returns, given these inputs in place of the case's."""
        values = case.sizes | self._on_device(case)
        values |= {name: change.evaluate(values) for name, change in changes.items()}
        try:
            with self._calling("rejection", case):
                self.spec.op(values)
        except OpRaised:
            return False
        return True

    def again(self, case: Case, values: Mapping[str, Any]) -> Any:
        """The op's result for these dims and inputs, on the CPU. Raises OpRaised."""
        given = {n: v.to(self.device) if isinstance(v, Tensor) else v for n, v in values.items()}
        rng.seed_all(self.device, case.seed)
        with self._calling("forward", case):
            result = self.op(given)
        result = or_written(result, self.written(given))
        return rebuild(result, lambda leaf: to_host(leaf) if isinstance(leaf, Tensor) else leaf)

    def custom_calls(self, case: Case) -> list[CustomCall]:
        tensors = self._on_device(case)
        for name in wants_gradient(self.spec, case):
            tensors[name].requires_grad_(not self.spec.tensors[name].mutated)
        with contextlib.suppress(OpRaised), self._calling("forward", case), Recorder() as recorder:
            self.spec.op(case.sizes | tensors)
        return list(recorder.calls.values())

    def written(self, values: Mapping[str, Any]) -> dict[str, Tensor]:
        return {n: values[n] for n, t in self.spec.tensors.items() if t.mutated == "output"}

    def _on_device(self, case: Case) -> dict[str, Tensor]:
        rng.seed_all(self.device, case.seed)
        return {n: self.guarded(o, case).tensor for n, o in case.tensors.items()}

    def _attempt(self, case: Case, wanted: list[str]) -> Outcome:
        rng.seed_all(self.device, case.seed)
        rng.restore(self.device, case.rng_state)
        outcome = Outcome(replace(case, rng_state=case.rng_state | rng.state(self.device)))
        is_random = self.spec.is_random
        position = is_random and rng.library_position()
        try:
            live = self._forward(case, wanted)
            self._keep_outputs(live, outcome)
            for other in case.between:
                self._interleave(other, live, outcome)
            if wanted:
                self._backward(live, outcome)
            outcome.damage = {name: guard.damage() for name, guard in live.guards.items()}
            outcome.damage |= {name: (0, count) for name, count in live.overruns.items() if count}
        except OpRaised as raised:
            outcome.error = raised.__cause__
        except Unreadable as unreadable:
            outcome.error = unreadable
        outcome.uses_library_rng = is_random and position != rng.library_position()
        return outcome

    @contextlib.contextmanager
    def _calling(self, phase: str, case: Case) -> Iterator[Allocations]:
        poison = self.poisons and "memory" in self.spec.checks
        allocations = Allocations(case.poison, case.deterministic)
        self.watch(phase, case if phase == "backward" else None)
        try:
            watching = allocations.watching() if poison else contextlib.nullcontext()
            with self.isolation.for_op(), watching:
                yield allocations
            devices.synchronize(self.device)
        except BaseException as error:
            pass_on_unless_the_ops(error)
            raise OpRaised from error
        finally:
            self.watch("judge", None)

    def _forward(self, case: Case, wanted: list[str]) -> _Live:
        guards = {name: self.guarded(o, case) for name, o in case.tensors.items()}
        tensors = {name: guard.tensor for name, guard in guards.items()}
        roots = {}
        for name in wanted:
            if self.spec.tensors[name].mutated:
                roots[name] = torch.zeros_like(tensors[name], requires_grad=True)
                tensors[name] = _Intermediate.apply(roots[name], [tensors[name]])
            else:
                roots[name] = tensors[name].requires_grad_()
        untouched = [tensors[name].grad_fn for name in roots if self.spec.tensors[name].mutated]
        with self._calling("forward", case) as allocations:
            result = self.op(case.sizes | tensors)
        written = self.written(tensors)
        result = or_written(result, written)
        outputs = {label: readable(label, leaf) for label, leaf in leaves(result)}
        returned = [o.data_ptr() for o in outputs.values() if written and isinstance(o, Tensor)]
        buffers = tuple(name for name, t in written.items() if t.data_ptr() not in returned)
        outputs |= {name: written[name] for name in buffers}
        differentiable = {
            index: output
            for index, output in enumerate(outputs.values())
            if isinstance(output, Tensor) and output.requires_grad
            # A kernel that writes into such a tensor behind autograd's back has no gradient.
            if output.grad_fn not in untouched
        }
        overruns = {label: allocations.overrun(output) for label, output in outputs.items()}
        return _Live(guards, roots, result, outputs, buffers, differentiable, overruns)

    def _keep_outputs(self, live: _Live, outcome: Outcome) -> None:
        for label, output in live.outputs.items():
            tensor = as_tensor(output)
            outcome.outputs[label] = output if tensor is None else to_host(tensor)
            if isinstance(output, Tensor) and output.device != self.device and output.dim():
                outcome.strays[label] = str(output.device)
        copies = iter(outcome.outputs.values())
        outcome.result = rebuild(live.result, lambda leaf: _either(leaf, next(copies)))
        outcome.buffers = live.buffers

    def _interleave(self, other: Case, live: _Live, outcome: Outcome) -> None:
        # What goes wrong in the other call is found when it is a case of its own.
        with contextlib.suppress(OpRaised, Unreadable):
            self._forward(other, list(live.roots))
        for label, output in live.outputs.items():
            if isinstance(output, Tensor):
                before, after = outcome.outputs[label], to_host(output)
                if not same_bits(before, after):
                    outcome.overwritten.append(label)

    def _backward(self, live: _Live, outcome: Outcome) -> None:
        if not live.differentiable:
            outcome.no_gradient, outcome.has_backward = "no output requires grad", False
            return
        case, labels = outcome.case, list(live.outputs)
        upstream: dict[int, Operand] = {
            index: upstream_for(case, index, output, self.spec.layout)
            for index, output in live.differentiable.items()
        }
        outcome.case = case = replace(case, upstream=upstream)
        guards = {
            f"upstream gradient of {labels[index]}": self.guarded(operand, case)
            for index, operand in upstream.items()
        }
        live.guards |= guards
        outcome.phase = "backward"
        _describe_graph(live, outcome)
        # Looked up here, where the op's patches do not hold.
        grad = torch.autograd.grad
        try:
            with self._calling("backward", case) as allocations:
                gradients = grad(
                    list(live.differentiable.values()),
                    list(live.roots.values()),
                    [guard.tensor for guard in guards.values()],
                    allow_unused=True,
                )
        except OpRaised as raised:
            if not _NO_BACKWARD.search(str(raised.__cause__)):
                raise
            outcome.no_gradient, outcome.has_backward = "the op has no backward", False
            return
        for name, gradient in zip(live.roots, gradients):
            live.overruns[f"{name}.grad"] = allocations.overrun(readable(f"{name}.grad", gradient))
        copies = [None if gradient is None else to_host(gradient) for gradient in gradients]
        outcome.gradients = dict(zip(live.roots, copies))


def _describe_graph(live: _Live, outcome: Outcome) -> None:
    ends, inputs = live.differentiable.values(), {id(g.tensor) for g in live.guards.values()}
    node = next(custom_nodes(ends), None)
    outcome.has_own_backward = node is not None
    if any(end.numel() and not {id(end), id(end._base)} & inputs for end in ends):
        outcome.has_backward = True
    if len(ends) == len(live.outputs):
        return
    # A kernel may write into an input behind autograd's back.
    addresses = {guard.tensor.data_ptr() for guard in live.guards.values()}
    outcome.detached = tuple(
        index
        for index, output in enumerate(live.outputs.values())
        if isinstance(output, Tensor) and is_inexact(output) and index not in live.differentiable
        if output.layout != torch.strided or output.data_ptr() not in addresses
    )
    outcome.may_mark_outputs = bool(outcome.detached) and any(
        len(node._input_metadata) > 1 for node in custom_nodes(ends)
    )


class OpRaised(Exception):
    """Its cause came from the op, and not from opfuzz."""


def or_written(result: Any, written: Mapping[str, Tensor]) -> Any:
    """An op that works in place may return None."""
    if result is not None or not written:
        return result
    return next(iter(written.values())) if len(written) == 1 else tuple(written.values())


def _is_same(one: Any, other: Any) -> bool:
    if not (isinstance(one, Tensor) and isinstance(other, Tensor)):
        return type(one) is type(other)
    return same_bits(one, other)


def _either(leaf: Any, copy: Any) -> Any:
    return copy if isinstance(leaf, Tensor) else leaf
