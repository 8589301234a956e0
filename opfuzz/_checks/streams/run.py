"""Calls the op again on a side stream and from a graph, on a case that has passed."""

import functools
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch

from opfuzz._checks.common.base import Check
from opfuzz._checks.common.trial import Trial
from opfuzz._checks.streams import CudaGraphCheck, SideStreamCheck
from opfuzz._checks.streams.decoys import decoy_of, knows_valid_values
from opfuzz._core.case import Case, same_bits
from opfuzz._core.errors import describe_with_line
from opfuzz._core.findings import Finding, Kind
from opfuzz._execute import device as devices
from opfuzz._execute import streams
from opfuzz._execute.backends import BACKENDS
from opfuzz._execute.call import Runner
from opfuzz._execute.outcome import Outcome
from opfuzz._spec.model import Spec

# By check, the note on its failures. Saved cases hold these, and a replay looks for them.
NOTES = {
    SideStreamCheck.name: (
        "It passes on the default stream, and fails on a side stream. Each kernel must run on the "
        "current stream, or on one that waits for it and that it then waits for."
    ),
    CudaGraphCheck.name: (
        "It passes in a plain call, and fails in a CUDA graph that was captured on other values. "
        "A replay runs no host code, and only the kernels that were on the capturing stream."
    ),
}
MOST_DELAY = 0.2
_LEAST_DELAY, _SIDE_STREAM_ONE_IN = 0.005, 4
_SAME_DRAWS = (
    "64 replays of a CUDA graph gave the same draws, though plain calls differ. A seed or an "
    "offset that the host passes is fixed at capture."
)
_SAMPLER = (
    "On a side stream or in a graph, draws were checked to be possible, but their frequencies "
    "were not tested there."
)


def check_behind(finding: Finding | None) -> str | None:
    """Which of the two checks made the call that has this finding."""
    if not finding:
        return None
    return next(
        (n for n, note in NOTES.items() if n == finding.check or note in finding.notes), None
    )


def why_unproven(failed: Finding, trial: Trial) -> str | None:
    if (name := check_behind(failed)) and name not in trial.coverage.checks:
        why = trial.coverage.not_run.get(name, "it is off, or does not apply")
        return f"the {name} check, which had failed, did not run: {why}."
    return None


def must_vary(spec: Spec) -> bool:
    """Whether replays are compared. An undefined output could vary in plain calls alone."""
    return spec.is_random and not any(output.unused for output in spec.outputs)


def further_calls(
    checks: Mapping[str, Check], trial: Trial, is_search: bool
) -> Iterator[tuple[str, Outcome]]:
    """The outcomes that differ from the trial's, and so must be judged, each with its check."""
    side, graph = checks[SideStreamCheck.name], checks[CudaGraphCheck.name]
    assert isinstance(side, SideStreamCheck) and isinstance(graph, CudaGraphCheck)
    runner, case = side.runner, trial.case
    # Not the cases that are also run for inference, to spread the cost.
    is_due = not is_search or case.seed % _SIDE_STREAM_ONE_IN == 1 or "requested" in side.options
    ways: dict[str, Callable[[Runner, Case], Outcome | None]] = {}
    if is_due and side.is_on(runner.spec) and not side.why_not:
        ways[side.name] = functools.partial(_on_side_stream, is_search=is_search)
    if graph.is_requested and not graph.why_not:
        ways[graph.name] = _from_graph
    for name, way in ways.items():
        # Deterministic mode fills allocations, which could race with a stream of the op's own.
        outcome = way(runner, replace(case, earlier=(), between=(), deterministic=False))
        if not outcome:
            trial.coverage.not_run[name] = "the op raised on the values for its warm-up"
            continue
        trial.count(name, 0)
        if runner.spec.is_random:
            trial.coverage.notes.add(_SAMPLER)
        if error := streams.capture_error(outcome.error):
            trial.report(_capture_failure(error))
        elif streams.repeats_draws(outcome.error):
            trial.report(Finding(name, "out", Kind.REPEAT, _SAME_DRAWS))
        elif not _is_same(outcome, trial.outcome):
            yield name, outcome


def _on_side_stream(runner: Runner, case: Case, is_search: bool) -> Outcome:
    decoy, began, launching = decoy_of(runner.spec, case), time.monotonic(), 0.0

    def timed(values: dict[str, Any]) -> Any:
        nonlocal launching
        start = time.monotonic()
        result = runner.op(values)
        launching = time.monotonic() - start
        return result

    # A stream's first call may wait for the whole device. This one also leaves wrong values in the
    # memory that the next call reuses. A failure of it is for another case to report.
    warm_up = decoy if knows_valid_values(runner.spec) else case
    _with_op(replace(runner, op=timed), streams.SIDE_STREAM[-1], warm_up, lambda: None).run(warm_up)
    devices.sticky_error(runner.device)
    # The delay must last until the host has launched every kernel, also those of a backward. A
    # search has many cases to see a fault on, and a replay only one.
    needed = 4 * launching if is_search else max(4 * launching, 2 * (time.monotonic() - began))
    seconds = min(max(needed, _LEAST_DELAY), MOST_DELAY)
    hold = functools.partial(BACKENDS[runner.device.type].hold_stream, seconds)
    return _with_op(runner, streams.SIDE_STREAM[-1], decoy, hold).run(case)


def _from_graph(runner: Runner, case: Case) -> Outcome | None:
    decoy = decoy_of(runner.spec, case)
    if runner.forward(decoy).error and not devices.sticky_error(runner.device):
        return None
    return _with_op(runner, streams.GRAPH[-1], decoy, must_vary(runner.spec)).forward(case)


def _with_op(runner: Runner, way: Callable[..., Any], decoy: Case, last: object) -> Runner:
    gpu, names = BACKENDS[runner.device.type].module, list(decoy.tensors)
    decoys = [operand.values.to(runner.device) for operand in decoy.tensors.values()]

    def op(values: dict[str, Any]) -> Any:
        def call() -> Any:
            # Each call has the time limit to itself.
            runner.watch("forward", None)
            return runner.op(values)

        return way(gpu, _side(runner.device), call, [values[n] for n in names], decoys, last)

    # Poisoning an allocation waits for the stream, which would end the delay.
    return replace(runner, op=op, poisons=False)


@functools.cache
def _side(device: torch.device) -> Any:
    """torch hands out streams from one pool per priority, so an op's own is seldom this one."""
    return BACKENDS[device.type].module.Stream(device, priority=-1)


def _capture_failure(error: BaseException) -> Finding:
    message = f"The op cannot be captured in a CUDA graph: it raised {describe_with_line(error)}"
    note = (
        "A capture allows no wait for the device, as in item(), cpu() or nonzero(), and every "
        "stream that the op forks must be joined again."
    )
    return Finding(CudaGraphCheck.name, "capture", Kind.CAPTURE, message, notes=(note,))


def _is_same(new: Outcome, old: Outcome) -> bool:
    known = old.tensors
    return (
        not new.error
        and new.outputs.keys() == old.outputs.keys()
        and all(label in known and same_bits(t, known[label]) for label, t in new.tensors.items())
        and (new.gradients is None or new.tensors.keys() == known.keys())
        and all(
            not any(counts) or counts == old.changed_elements.get(name)
            for name, counts in new.changed_elements.items()
        )
    )
