"""The `sample` check: every index drawn is in range, and could have been drawn."""

import itertools
import math
from collections.abc import Iterator

import torch
from torch import Tensor

from opfuzz._checks.trial import Trial, at, first_index, is_index
from opfuzz._execute.call import Outcome
from opfuzz._finding import Finding

# A bad draw is rare, and another call is much cheaper than another case.
CALLS = 16


def check(trial: Trial, further: Iterator[Outcome]) -> None:
    """Leaves the call that failed, with its RNG state, as the trial's outcome."""
    possible = _possible(trial)
    for outcome in itertools.chain([trial.outcome], itertools.islice(further, CALLS - 1)):
        finding = None if outcome.error else _judge_draws(trial, outcome, possible)
        if finding or outcome.error:
            trial.outcome = outcome
            if finding:
                trial.report(finding)
            return


def _possible(trial: Trial) -> Tensor:
    options = trial.spec.checks["sample"]
    kind = "weights" if "weights" in options else "logits"
    expression = options[kind]
    values = expression.evaluate(trial.wide_inputs)
    if not isinstance(values, Tensor) or not values.dim():
        raise expression.place.error(f"`{expression.text}` must give a tensor with a last dim.")
    values = values.double()
    possible = values > (0 if kind == "weights" else -math.inf)
    invalid = values.isnan() | (values == math.inf) | ((values < 0) & (kind == "weights"))
    if invalid.any() or not possible.any(-1).all():
        raise expression.place.error(
            f"`{expression.text}` is not always valid {kind}: a row can be all masked, or hold "
            f"{'a negative, ' * (kind == 'weights')}+inf or NaN. Give the input 'values: {kind}'."
        )
    return possible


def _judge_draws(trial: Trial, outcome: Outcome, possible: Tensor) -> Finding | None:
    drawn = next((o for o in outcome.outputs.values() if is_index(o)), None)
    if drawn is None:
        return Finding("sample", "out", "dtype", "The op returned no tensor of integer indices.")
    batch, count = possible.shape[:-1], possible.shape[-1]
    if drawn.shape[: len(batch)] != batch:
        message = f"out has shape {list(drawn.shape)}, expected draws for each of {list(batch)}."
        return Finding("sample", "out", "shape", message)
    trial.count("sample", drawn.numel())
    if not drawn.numel():
        return None
    rows = drawn.long().reshape(math.prod(batch), -1)
    bad, kind, why = (rows < 0) | (rows >= count), "range", f"outside 0..{count - 1}"
    if not bad.any():
        bad = ~torch.gather(possible.reshape(-1, count), 1, rows)
        has_weights = "weights" in trial.spec.checks["sample"]
        kind, why = "masked", "which has weight 0" if has_weights else "which is masked"
    if not bad.any():
        return None
    index = first_index(bad.view(drawn.shape))
    message = f"{int(bad.sum())} of {bad.numel()} draws impossible. "
    return Finding("sample", "out", kind, f"{message}{at('out', index)} = {drawn[index]}, {why}.")
