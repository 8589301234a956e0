"""Finds an op that caches its result by the identity or the address of an input."""

from dataclasses import replace
from typing import Any

import torch

from opfuzz._checks.common.trial import Trial
from opfuzz._core.case import is_differentiable, is_inexact, same_bits, widen
from opfuzz._execute.call import Runner
from opfuzz._execute.results import leaves, on_host

_REPEATS = 3


def changeable(trial: Trial, runner: Runner) -> list[str]:
    """The inputs that stay valid when they are halved. Parameters may fairly be cached."""
    spec = runner.spec
    if spec.is_random or "distribution" in spec.checks or spec.written:
        return []
    return [
        name
        for name, operand in trial.case.tensors.items()
        if name in spec.inputs and is_differentiable(operand) and 0 not in operand.strides
        if not ((own := spec.tensors[name]).range or own.values or own.custom_values or own.mutated)
    ]


def stale_output(trial: Trial, runner: Runner, names: list[str]) -> str | None:
    """Calls the op twice on the same tensors, first with other values. Gives a repeated output."""
    earlier: list[Any] = []

    def twice(values: dict[str, Any]) -> Any:
        kept = {name: values[name].clone() for name in names}
        for name in names:
            values[name].mul_(0.5)
        earlier.extend(leaf for _, leaf in leaves(on_host(runner.op(values))))
        for name in names:
            values[name].copy_(kept[name])
        return runner.op(values)

    again = replace(runner, op=twice, launched=[]).forward(trial.case).outputs
    for (label, right), old, new in zip(trial.outcome.outputs.items(), earlier, again.values()):
        are_alike = all(torch.is_tensor(t) and t.shape == right.shape for t in (right, old, new))
        if not (are_alike and is_inexact(right) and same_bits(old, new)) or same_bits(new, right):
            continue
        # With atomics, any two calls may differ, and any two may be the same.
        repeats = (runner.forward(trial.case).outputs.get(label) for _ in range(_REPEATS))
        if all(repeat is not None and same_bits(repeat, right) for repeat in repeats):
            scale = widen(right).abs().double().nan_to_num(0.0, 0.0).max()
            if ((widen(new) - widen(right)).abs() > scale / 8).any():
                return label
    return None
