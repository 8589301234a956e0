"""Calls a random op again and again on one case, at little more than the cost of the op."""

import contextlib
import random
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from opfuzz._core.case import Case
from opfuzz._execute import device as devices
from opfuzz._execute import rng
from opfuzz._execute.call import Runner, reraise_unless_op_error
from opfuzz._execute.outcome import Outcome
from opfuzz._execute.planting import PlantingMode
from opfuzz._execute.results import as_tensor, leaves, on_host, or_written
from opfuzz._spec import sizes

_MIN_SEEDS = 2**24


@dataclass(slots=True)
class Call:
    # From just before the call.
    rng_state: dict[str, Tensor]
    # The value of the input that is the op's seed, if it has one.
    seed: int | None
    result: Any = None
    error: BaseException | None = None


class Repeater:
    """Each call continues from the RNG state that the previous call left."""

    def __init__(self, runner: Runner, first: Outcome) -> None:
        self._runner, self.device, spec = runner, runner.device, runner.spec
        self.case = case = replace(first.case, earlier=(), between=(), deterministic=False)
        guards = {name: runner.guarded(operand, case) for name, operand in case.tensors.items()}
        self._values: dict[str, Any] = case.sizes | {n: g.tensor for n, g in guards.items()}
        # The inputs that the op writes to are restored before each call.
        changed = [
            n for n in guards if spec.tensors[n].mutated or any(first.changed_elements.get(n, ()))
        ]
        self._changed = [guards[name] for name in changed]
        self._written = runner.written(self._values)
        self._launches = runner.launches_for(case) if first.launches else None
        runner.launched += [] if self._launches is None else [self._launches]
        self._is_asynchronous = self.device.type != "cpu"
        self._generators = rng.generators(self.device).items()
        self._seed_input: str | None = spec.checks["sample"].get("seed")
        if self._seed_input:
            seeds = sizes.scalar_options(
                spec.scalars[self._seed_input], case.sizes_with(spec.sizing)
            )
            if not isinstance(seeds, range) or seeds.stop - seeds.start < _MIN_SEEDS:
                problem = f"the seed '{self._seed_input}' needs a wide range, such as 0..2**31 - 1."
                raise spec.op.place.error(problem)
            self._seeds = seeds
        # The states of Python's and NumPy's generators are slow to read, and seldom used.
        self._uses_libraries = first.uses_library_rng

    def restart(self, case: Case) -> None:
        """Resets the RNG state to that of this case, whose tensors must be the first case's."""
        self.case = case
        rng.seed_all(self.device, case.seed)
        rng.restore(self.device, case.rng_state)
        if self._seed_input:
            self._values[self._seed_input] = seed = case.sizes[self._seed_input]
            self._seed_rng = random.Random(f"{case.seed} {seed}")

    def call(self, planting: PlantingMode | None = None) -> Call:
        state = {kind: generator.get_state() for kind, generator in self._generators}
        if self._uses_libraries:
            state |= rng.library_state()
        call = Call(state, self._values[self._seed_input] if self._seed_input else None)
        for guard in self._changed:
            guard.restore()
        self._runner.watch("forward", None)
        isolation = self._runner.isolation
        try:
            if planting or isolation.has_changes or self._launches is not None:
                launches = self._launches
                launching = (
                    contextlib.nullcontext()
                    if launches is None
                    else launches.during("forward", self._values)
                )
                with isolation.for_op(), planting or contextlib.nullcontext(), launching:
                    call.result = self._runner.op(self._values)
            else:
                call.result = self._runner.op(self._values)
            if self._is_asynchronous:
                devices.synchronize(self.device)
        except BaseException as error:
            reraise_unless_op_error(error)
            call.error = error
        call.result = or_written(call.result, self._written)
        if self._seed_input:
            seeds = self._seeds
            self._values[self._seed_input] = self._seed_rng.randrange(seeds.start, seeds.stop)
        return call

    def drew_nothing(self, call: Call) -> bool:
        """Whether this call, which must be the latest, left every generator unchanged."""
        now = rng.state(self.device)
        is_same = all(torch.equal(state, call.rng_state[kind]) for kind, state in now.items())
        return is_same and not (self._seed_input or self._uses_libraries)

    def case_of(self, call: Call) -> Case:
        """The case whose first call is this one."""
        case = self.case
        is_first = all(
            torch.equal(call.rng_state.get(kind, state), state)
            for kind, state in case.rng_state.items()
        )
        return replace(
            case,
            inputs=case.inputs | ({self._seed_input: call.seed} if self._seed_input else {}),
            rng_state=call.rng_state,
            skip=case.skip if is_first else None,
        )

    def outcome(self, call: Call) -> Outcome:
        """Valid only for the latest call, since an op may reuse its output buffers."""
        result = on_host(call.result)
        outputs = {
            label: leaf if (tensor := as_tensor(leaf)) is None else tensor
            for label, leaf in leaves(result)
        }
        return Outcome(self.case_of(call), result, outputs, error=call.error)
