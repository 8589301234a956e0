"""The part of a script that makes a case's inputs, and calls the op on them."""

import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch

from opfuzz._config.settings import Judging
from opfuzz._core.case import Case, Operand
from opfuzz._core.layouts import is_sparse, lay_out
from opfuzz._execute import rng, seeds
from opfuzz._execute.call import wants_gradient
from opfuzz._execute.modules import ModuleCall
from opfuzz._export import literals
from opfuzz._export.source import Source
from opfuzz._spec.model import Spec


@dataclass(frozen=True)
class Calls:
    # With a module's parameters among the inputs.
    spec: Spec
    judging: Judging
    source: Source
    device: torch.device
    # Whether the inputs require grad.
    has_grad: bool
    # Whether they have guard bands.
    is_guarded: bool
    # Whether the op draws random numbers.
    is_random: bool
    # By position, the source that reaches each output. Empty if the op never returned.
    outputs: tuple[str, ...]

    def name(self, name: str) -> str:
        """The script's variable for this. Parameters live in a dict, as their names have dots."""
        return self.source.names.get(name) or f"state[{name!a}]"

    def wanted(self, case: Case) -> list[str]:
        return wants_gradient(self.spec, case) if self.has_grad else []

    def output(self, position: int) -> str:
        is_known = position < len(self.outputs)
        return self.outputs[position] if is_known else f"tree_leaves(out)[{position}]"

    def definition(self, case: Case) -> Iterator[str]:
        """Defines `op`, unless the script can call the user's function directly."""
        op = self.spec.op
        if isinstance(op, ModuleCall):
            yield from self._module(op, case)
        elif op.arguments is None or self.judging.compile:
            body = self._direct_call({}) if op.arguments else self.source.of(op)
            yield f"\ndef op({self.arguments()}):\n    return {body}\n\n"
        if self.judging.compile:
            if self.is_random and not self.spec.is_random:
                yield "torch._inductor.config.fallback_random = True"
            yield f"op = torch.compile(op, dynamic={not self.judging.static_shapes})"

    def parameters(self) -> list[str]:
        op = self.spec.op
        if isinstance(op, ModuleCall):
            used = op.made_by.names | (op.loss.names if op.loss else frozenset())
            return [*self.spec.inputs, *(name for name in self.spec.dims if name in used)]
        return list(op.arguments or [name for name in op.scope if name in op.names])

    def arguments(self, changes: Mapping[str, str] | None = None) -> str:
        return ", ".join((changes or {}).get(name, self.name(name)) for name in self.parameters())

    def call(self, changes: Mapping[str, str] | None = None) -> str:
        """A call of the op. `changes` gives source to pass in place of some inputs."""
        op = self.spec.op
        is_direct = op.arguments and not (self.judging.compile or isinstance(op, ModuleCall))
        return self._direct_call(changes or {}) if is_direct else f"op({self.arguments(changes)})"

    def inputs(self, case: Case) -> Iterator[str]:
        yield from (f"{self.name(n)} = {v}" for n, v in case.dims.items() if n in self.spec.dims)
        for name, value in case.inputs.items():
            if not isinstance(value, Operand):
                yield f"{self.name(name)} = {literals.scalar(value)}"
                continue
            own, is_wanted = self.name(name), name in self.wanted(case)
            if is_wanted and self.spec.tensors[name].mutated:
                # Autograd forbids writing to a leaf, so the op gets a copy of it.
                yield f"{own} = {self.tensor(value)}"
                yield f"leaves[{name!a}] = {own}.clone().requires_grad_()"
                yield f"{own}.copy_(leaves[{name!a}])"
            else:
                yield f"{own} = {self.tensor(value)}{'.requires_grad_()' * is_wanted}"

    def leaf(self, name: str) -> str:
        return f"leaves[{name!a}]" if self.spec.tensors[name].mutated else self.name(name)

    def tensor(self, operand: Operand) -> str:
        values = literals.fill(operand.fill) if operand.fill else literals.tensor(operand.values)
        plain = lay_out(operand.fill or operand.values, "contiguous")
        if (operand.strides, operand.offset) == (plain.strides, 0) and not self.is_guarded:
            return values
        layout = f"strides={list(operand.strides)}, offset={operand.offset}"
        helper = "sparse" if is_sparse(operand) else "guarded" if self.is_guarded else "strided"
        return f"{helper}({values}, {layout})"

    def forward(self, case: Case) -> Iterator[str]:
        yield from self.seeding(case)
        yield f"out = {self.call()}"
        written = [self.name(name) for name in self.spec.written]
        if written:
            yield f"out = ({', '.join(written)}) if out is None else out"

    def backward(self, case: Case, create_graph: bool = False) -> Iterator[str]:
        ends = ", ".join(map(self.output, case.upstream))
        roots = ", ".join(map(self.leaf, self.wanted(case)))
        yield f"upstream = [{', '.join(map(self.tensor, case.upstream.values()))}]"
        if create_graph:
            yield "upstream = [u.requires_grad_() for u in upstream]"
        flags = "materialize_grads=True" + ", create_graph=True" * create_graph
        yield f"grads = torch.autograd.grad([{ends}], [{roots}], upstream, {flags})"

    def other(self, case: Case, has_backward: bool) -> Iterator[str]:
        """A call whose result is ignored. It is a function, to keep its variables local."""
        lines = [*self.inputs(case), *self.forward(case)]
        if has_backward and self.wanted(case):
            lines.append("used = [o for o in tree_leaves(out) if getattr(o, 'requires_grad', 0)]")
            lines.append("torch.autograd.backward(used, [torch.ones_like(o) for o in used])")
        if any("leaves[" in line for line in lines):
            lines.insert(0, "leaves = {}")
        yield "\ndef again():\n    " + "\n".join(lines).replace("\n", "\n    ") + "\n\n"
        yield "again()"

    def seeding(self, case: Case) -> Iterator[str]:
        """Sets the case's RNG state, and writes a state out only if no seed gives it."""
        if not self.is_random:
            return
        rng.seed_all(self.device, case.seed)
        seeded = rng.state(self.device)
        if case.skip and case.skip.device in case.rng_state:
            yield seeds.statements(case.seed, case.skip).replace("; ", "\n")
        else:
            yield f"torch.manual_seed({case.seed})"
        if case.rng_state.keys() & {"python", "numpy"}:
            rng.restore(self.device, case.rng_state)
            yield f"random.setstate({random.getstate()!a})"
            kind, words, *rest = np.random.get_state()
            yield f"np.random.set_state({(kind, np.asarray(words).tolist(), *rest)!a})"
        for kind, state in case.rng_state.items():
            is_skipped = case.skip and case.skip.device == kind
            is_seeded = kind in seeded and torch.equal(state, seeded[kind])
            if kind in ("cpu", "cuda") and not is_skipped and not is_seeded:
                owner = "torch.cuda" if kind == "cuda" else "torch"
                yield f"{owner}.set_rng_state({literals.tensor(state, repr('cpu'))})"

    def _direct_call(self, changes: Mapping[str, str]) -> str:
        source = self.source.of(self.spec.op)
        arguments = self.spec.op.argument_list(lambda name: changes.get(name, self.name(name)))
        function = f"({source})" if source.startswith("lambda") else source
        return f"{function}({arguments})"

    def _module(self, op: ModuleCall, case: Case) -> Iterator[str]:
        made, given = self.source.of(op.made_by), op.owner.given
        is_class = isinstance(op.made_by.target(case.sizes), type)
        names = op.owner.names(op.made_by, case.sizes)
        state = ", ".join(f"{own!a}: {self.name(name)}" for own, name in names.items())
        arguments = "".join(f"{self.name(n)}, " for n in op.arguments_for(case.sizes))
        call = f"out = torch.func.functional_call(module, {{{state}}}, ({arguments.rstrip()}))"
        yield "state = {}"
        yield f"\ndef op({self.arguments()}):"
        if given.partial:
            # Parameters that are not fuzzed keep the values that this seed gives.
            yield "    torch.manual_seed(0)"
        yield f"    module = {made}{'()' * is_class}.to(device, torch.{case.dtype})"
        if self.is_random:
            yield f"    torch.manual_seed({case.seed})"
            yield f"    with SharedDropout():\n        {call}"
        else:
            yield f"    {call}"
        yield f"    return {self.source.of(given.loss) if given.loss else 'out'}\n\n"
