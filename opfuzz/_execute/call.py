"""Calls the op on one case, forward and backward, and records what happened."""

import contextlib
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from opfuzz._core.case import Case, Operand, is_differentiable, same_bits
from opfuzz._core.errors import OpfuzzError
from opfuzz._core.layouts import keeping_values
from opfuzz._execute import device as devices
from opfuzz._execute import rng
from opfuzz._execute.caller import is_callers_interrupt
from opfuzz._execute.custom_ops import CustomCall, CustomCallRecorder
from opfuzz._execute.derivatives import Derivative, custom_nodes
from opfuzz._execute.guards import BAND, Allocations, Guarded, GuardedFill
from opfuzz._execute.isolation import Isolation
from opfuzz._execute.modules import ModuleCall
from opfuzz._execute.outcome import DeviceCall, Outcome, describe_graph, keep_outputs
from opfuzz._execute.results import (
    Unreadable,
    leaves,
    on_host,
    or_written,
    readable,
    to_host,
)
from opfuzz._execute.undefined import without_undefined
from opfuzz._generate.build import upstream_for
from opfuzz._spec.expression import Expression
from opfuzz._spec.model import Spec
from opfuzz._triton import hooks
from opfuzz._triton.launches import Launches, Site

_NO_BACKWARD = re.compile(
    r"derivative for .* is not implemented|no autograd formula|must implement either the backward"
)
NO_OWN_BACKWARD = "the op has no backward of its own"
# Such as a call of numpy(), or an out= argument.
_REFUSES_GRAD = re.compile(r"requires?[ _]grad|automatic differentiation")

# Called when a phase starts, with the case if it has grown, so that a crash can be traced to both.
Watcher = Callable[[str, Case | None], None]


class OpRaised(Exception):
    """Wraps an exception that came from the op, and not from opfuzz, as its `__cause__`."""


class _NonLeaf(torch.autograd.Function):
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
    tensors = case.tensors.items()
    return [n for n, o in tensors if spec.tensors[n].grad and is_differentiable(o)]


def reraise_unless_op_error(error: BaseException) -> None:
    """Re-raises what is no fault of the op: opfuzz's own errors, interrupts, and a full device."""
    if (
        isinstance(error, OpfuzzError)
        or is_callers_interrupt(error)
        or devices.is_out_of_memory(error)
    ):
        raise error


@dataclass
class Runner:
    spec: Spec
    device: torch.device
    watch: Watcher
    # The spec's op, or a compiled form of it.
    op: Callable[[dict[str, Any]], Any]
    isolation: Isolation
    # Whether what the op allocates is filled with the poison byte.
    poisons: bool = True
    # The width in bytes of the guard band on each side of an input.
    band: int = BAND
    timeout: float = math.inf
    # To explain a failure inside a Triton kernel. See `Launches`.
    zeroed: frozenset[Site] = frozenset()
    traces: bool = False
    # What each call's Triton kernels did, until the judge takes it.
    launched: list[Launches] = field(default_factory=list)
    # Work for the host, which is done once while the device is busy with the next forward.
    meanwhile: Callable[[], None] | None = None
    # Whether `op` is really the reference, which must run without the op's patches of torch.
    is_reference: bool = False

    def __post_init__(self) -> None:
        self._align = max([self.spec.align, *(t.align for t in self.spec.tensors.values())])

    def guarded(self, operand: Operand, case: Case) -> Guarded:
        made = GuardedFill if operand.fill and not operand.is_huge else Guarded
        return made(operand, self.device, case.poison, self.band, self._align)

    def launches_for(self, case: Case) -> Launches:
        def tell(seen: Launches) -> None:
            self.watch(seen.phase, replace(case, launch=seen.as_run(is_over=False)))

        hooks.install()
        plan, memory = case.launch, self.spec.checks.get("memory")
        if memory is None or "masked_loads" in memory:
            plan = replace(plan, garbage=0)
        return Launches(plan, case.seed, self.timeout, tell, self.zeroed, self.traces)

    def run(self, case: Case) -> Outcome:
        for earlier in case.earlier:
            self.run(replace(earlier, launch=case.launch))
        wanted = wants_gradient(self.spec, case)
        outcome = self._attempt(case, wanted)
        forward_error = outcome.error if outcome.phase == "forward" else None
        if wanted and forward_error and _REFUSES_GRAD.search(str(forward_error)):
            plain = self._attempt(case, [])
            if not plain.error:
                why = "the op refuses inputs that require grad"
                return replace(plain, no_gradient=why, has_backward=False)
        return outcome

    def forward(self, case: Case) -> Outcome:
        """One call, with no input that requires grad."""
        return self._attempt(replace(case, between=()), [])

    def run_for_inference(self, outcome: Outcome) -> Outcome | None:
        """Repeats the call with no input that requires grad. None if the outcome is the same."""
        plain = self.forward(outcome.case)
        is_same = (
            not plain.error
            and plain.launches.strays.keys() <= outcome.launches.strays.keys()
            and plain.outputs.keys() == outcome.outputs.keys()
            and all(map(_is_same, plain.outputs.values(), outcome.outputs.values()))
            and all(
                not any(counts) or counts == outcome.changed_elements.get(name)
                for name, counts in plain.changed_elements.items()
            )
        )
        return None if is_same else replace(plain, case=outcome.case)

    def differentiate(
        self, case: Case, derivative: Derivative, names: Sequence[str], vectors: Sequence[Tensor]
    ) -> list[Tensor | None] | BaseException:
        """A higher derivative of the op, or else the exception that the op raised."""
        tensors = self._on_device(case)
        grad_outputs = {i: self.guarded(o, case).tensor for i, o in case.upstream.items()}
        vectors = [vector.to(self.device) for vector in vectors]

        def call(inputs: Sequence[Tensor]) -> list[object]:
            specs = self.spec.tensors
            given = tensors | {
                n: t.clone() if specs[n].mutated else t for n, t in zip(names, inputs)
            }
            found = [leaf for _, leaf in leaves(self.op(case.sizes | given))]
            return found or [given[name] for name in given if specs[name].mutated == "output"]

        try:
            with self._calling("backward", case, tensors):
                results = derivative(call, [tensors[name] for name in names], grad_outputs, vectors)
        except OpRaised as raised:
            return raised.__cause__ or raised
        return [None if result is None else to_host(result) for result in results]

    def accepts(self, case: Case, changes: Mapping[str, Expression]) -> bool:
        """Whether the op returns, given these inputs in place of the case's."""
        values = case.sizes | self._on_device(case)
        values |= {name: change.evaluate(values) for name, change in changes.items()}
        try:
            with self._calling("rejection", case, values):
                self.spec.op(values)
        except OpRaised:
            return False
        return True

    def again(self, case: Case, values: Mapping[str, Any]) -> Any:
        """The op's result for these dims and inputs, on the CPU. Raises OpRaised."""
        given = {n: v.to(self.device) if isinstance(v, Tensor) else v for n, v in values.items()}
        rng.seed_all(self.device, case.seed)
        with self._calling("forward", case, given):
            result = self.op(given)
        return on_host(or_written(result, self.written(given)))

    def custom_calls(self, case: Case) -> list[CustomCall]:
        tensors = self._on_device(case)
        for name in wants_gradient(self.spec, case):
            tensors[name].requires_grad_(not self.spec.tensors[name].mutated)
        with (
            contextlib.suppress(OpRaised),
            self._calling("forward", case, tensors),
            CustomCallRecorder() as recorder,
        ):
            self.spec.op(case.sizes | tensors)
        return list(recorder.calls.values())

    def written(self, values: Mapping[str, Any]) -> dict[str, Tensor]:
        """The inputs that the op writes its result into."""
        return {name: values[name] for name in self.spec.written}

    def _on_device(self, case: Case) -> dict[str, Tensor]:
        rng.seed_all(self.device, case.seed)
        return {n: self.guarded(o, case).tensor for n, o in case.tensors.items()}

    def _attempt(self, case: Case, wanted: list[str]) -> Outcome:
        rng.seed_all(self.device, case.seed)
        rng.restore(self.device, case.rng_state)
        outcome = Outcome(
            replace(case, rng_state=case.rng_state | rng.state(self.device)),
            launches=self.launches_for(case),
        )
        is_random = self.spec.is_random
        position = is_random and rng.library_position()
        try:
            call = self._forward(case, wanted, outcome.launches)
            keep_outputs(self.spec, self.device, call, outcome)
            for other in case.between:
                self._interleave(other, call, outcome)
            if wanted:
                self._backward(call, outcome)
            outcome.changed_elements = {
                name: guard.changed_elements() for name, guard in call.guards.items()
            }
            outcome.changed_elements |= {
                name: (0, count) for name, count in call.overruns.items() if count
            }
        except OpRaised as raised:
            outcome.error = raised.__cause__
        except Unreadable as unreadable:
            outcome.error = unreadable
        outcome.case = replace(outcome.case, launch=outcome.launches.as_run())
        outcome.uses_library_rng = is_random and position != rng.library_position()
        return outcome

    @contextlib.contextmanager
    def _calling(
        self, phase: str, case: Case, inputs: Mapping[str, Any], launches: Launches | None = None
    ) -> Iterator[Allocations]:
        """Surrounds any code of the op's. Raises OpRaised."""
        launches = self.launches_for(case) if launches is None else launches
        was_recorded = bool(launches)
        poison = self.poisons and "memory" in self.spec.checks
        allocations = Allocations(case.poison, case.deterministic)
        if self.is_reference:
            self.watch("reference", None)
        else:
            self.watch(phase, case if phase == "backward" else None)
        try:
            poisoning = allocations.poisoning() if poison else contextlib.nullcontext()
            patched = contextlib.nullcontext() if self.is_reference else self.isolation.for_op()
            with patched, poisoning, launches.during(phase, inputs):
                yield allocations
            if work := self.meanwhile:
                self.meanwhile = None
                work()
                self.watch(phase, None)
            devices.synchronize(self.device)
        except BaseException as error:
            reraise_unless_op_error(error)
            raise OpRaised from error
        finally:
            self.watch("judge", None)
            if launches and not was_recorded:
                self.launched.append(launches)

    def _forward(
        self, case: Case, wanted: list[str], launches: Launches | None = None
    ) -> DeviceCall:
        guards = {name: self.guarded(o, case) for name, o in case.tensors.items()}
        tensors = {name: guard.tensor for name, guard in guards.items()}
        roots = {}
        for name in wanted:
            if self.spec.tensors[name].mutated:
                roots[name] = torch.zeros_like(tensors[name], requires_grad=True)
                tensors[name] = _NonLeaf.apply(roots[name], [tensors[name]])
            else:
                roots[name] = tensors[name].requires_grad_()
        initial_grad_fns = [
            tensors[name].grad_fn for name in roots if self.spec.tensors[name].mutated
        ]
        with self._calling("forward", case, tensors, launches) as allocations:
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
            if isinstance(output, Tensor) and output.requires_grad and is_differentiable(output)
            # An input that a kernel overwrote without telling autograd has no usable gradient.
            if output.grad_fn not in initial_grad_fns
        }
        overruns = {label: allocations.overrun(output) for label, output in outputs.items()}
        return DeviceCall(guards, roots, result, outputs, buffers, differentiable, overruns)

    def _interleave(self, other: Case, call: DeviceCall, outcome: Outcome) -> None:
        """Runs another case before the backward, and notes the outputs that this overwrites."""
        # A failure of the other call is reported when that case is judged itself.
        with contextlib.suppress(OpRaised, Unreadable):
            self._forward(replace(other, launch=outcome.case.launch), list(call.roots))
        for index, (label, output) in enumerate(call.outputs.items()):
            if isinstance(output, Tensor) and not same_bits(
                outcome.outputs[label],
                without_undefined(self.spec, outcome.case, index, to_host(output)),
            ):
                outcome.overwritten.append(label)

    def _backward(self, call: DeviceCall, outcome: Outcome) -> None:
        if not call.differentiable:
            outcome.no_gradient, outcome.has_backward = "no output requires grad", False
            return
        is_forward_only = self.spec.partial and isinstance(self.spec.op, ModuleCall)
        if (
            is_forward_only
            and not self.is_reference
            and not any(custom_nodes(call.differentiable.values()))
        ):
            # Its parameters require grad whether or not anyone thought of a backward.
            outcome.no_gradient = NO_OWN_BACKWARD
            return
        case, labels = outcome.case, list(call.outputs)
        upstream: dict[int, Operand] = {
            index: upstream_for(case, index, output, *self.spec.support)
            for index, output in call.differentiable.items()
        }
        for index, operand in upstream.items():
            if not self.spec.output(index).unused:
                continue
            values = without_undefined(self.spec, case, index, operand.values)
            if values is not operand.values:
                upstream[index] = keeping_values(values, operand.layout, *self.spec.support)
        outcome.case = case = replace(case, upstream=upstream)
        if outcome.launches:
            case = replace(case, launch=outcome.launches.as_run(is_over=False))
        outcome.launches.on_config = self.launches_for(case).on_config
        guards = {
            f"upstream gradient of {labels[index]}": self.guarded(operand, case)
            for index, operand in upstream.items()
        }
        call.guards |= guards
        outcome.phase = "backward"
        describe_graph(call, outcome)
        # Looked up before the op's patches of torch are applied.
        grad = torch.autograd.grad
        inputs = {name: guard.tensor for name, guard in call.guards.items()}
        try:
            with self._calling("backward", case, inputs, outcome.launches) as allocations:
                gradients = grad(
                    list(call.differentiable.values()),
                    list(call.roots.values()),
                    [guard.tensor for guard in guards.values()],
                    allow_unused=True,
                )
        except OpRaised as raised:
            if not _NO_BACKWARD.search(str(raised.__cause__)):
                raise
            outcome.no_gradient, outcome.has_backward = "the op has no backward", False
            return
        for name, gradient in zip(call.roots, gradients):
            call.overruns[f"{name}.grad"] = allocations.overrun(readable(f"{name}.grad", gradient))
        copies = [None if gradient is None else to_host(gradient) for gradient in gradients]
        outcome.gradients = dict(zip(call.roots, copies))


def _is_same(one: Any, other: Any) -> bool:
    if not (isinstance(one, Tensor) and isinstance(other, Tensor)):
        return type(one) is type(other)
    return same_bits(one, other)
