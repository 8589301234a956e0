"""Puts a comparison into words."""

from torch import Tensor

from opfuzz._checks.evidence import Compared
from opfuzz._checks.patterns import patterns
from opfuzz._checks.trial import Trial, at, first_index
from opfuzz._finding import Finding
from opfuzz._numerics.comparison import Comparison
from opfuzz._preview import number


def report_comparison(
    trial: Trial, check: str, subject: str, comparison: Comparison, label: str
) -> None:
    trial.count(check, comparison.wrong.numel(), comparison.unjudged_count)
    wrong = comparison.wrong
    if not comparison.is_wrong:
        return
    got, truth, excess = comparison.got, comparison.truth, comparison.excess
    # A wrong number and a wrong NaN or infinity often have different causes.
    special = wrong & ~(got.isfinite() & truth.isfinite())
    is_special = bool((special == wrong).all())
    excess = excess if is_special else excess.masked_fill(special, 0.0)
    index = first_index(excess == excess.max())
    message = (
        f"{int(wrong.sum())} of {wrong.numel()} elements wrong. Worst: {at(label, index)} = "
        f"{number(got[index].item(), comparison.dtype)}, "
        f"expected {_truth(truth[index], comparison)}"
    )
    if not comparison.is_exact and truth[index].isfinite():
        message += f", allowed error {float(comparison.allowed[index]):.2g}"
    kind = "nonfinite" if is_special else "values"
    seen = patterns(comparison) if trial.seeks_patterns else ()
    finding = Finding(check, subject, kind, message, float(excess[index]), patterns=seen)
    trial.report(finding, wrong, Compared(label, comparison))


def _truth(value: Tensor, comparison: Comparison) -> str:
    """With as many digits as the dtype under test can tell apart, and one more."""
    if not value.is_floating_point():
        return str(value.item())
    digits = {2: 5, 4: 9}.get(comparison.dtype.itemsize, 17)
    return repr(float(f"{float(value):.{digits}g}"))
