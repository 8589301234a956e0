"""Looks for 16 publicly reported bugs of PyTorch with the bundled specs, and says how long it took.

    python benchmarks/upstream.py [--only PATTERN] [--seeds N]

The cases are those of `opfuzz run SPEC --seed N`, judged in this process. What is written here only
tells one bug from another once it has been found: neither the specs nor the generator see it.
"""

import argparse
import itertools
import re
import statistics
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field

import torch

from opfuzz._config.settings import CHUNK, Judging, Settings
from opfuzz._generate.build import build_case
from opfuzz._generate.draw import Chunk
from opfuzz._judge.judge import Judge
from opfuzz._load.load import load_spec
from opfuzz._spec.find import bundled_specs


@dataclass(frozen=True)
class Bug:
    report: int
    spec: str
    dtype: str
    # By default, the spec's known failure that names the report.
    is_it: Callable | None = None
    flags: dict = field(default_factory=dict)

    def matches(self, finding, case):
        if self.is_it:
            return not finding.known and self.is_it(finding, case)
        return f"#{self.report}" in (finding.known or "")


def overflows(finding, case):
    return (finding.check, finding.kind) == ("reference", "nonfinite") and case.inputs["ord"] == 2


def starves(finding, case):
    return finding.kind == "frequency"


def by_infinity(finding, case):
    x, y = (operand.values for operand in case.tensors.values())
    return finding.kind == "nonfinite" and y.isinf().any() and (x / y).abs().max() < 1e30


def overhangs(finding, case):
    return finding.check == "gradient" and case.inputs["ceil_mode"]


BUGS = [
    Bug(193753, "fmod", "float32"),
    Bug(193006, "vector_norm", "float32", overflows, {"strict": True}),
    Bug(192293, "i0", "float64"),
    Bug(174668, "histc", "float16"),
    Bug(139242, "index_reduce", "bfloat16"),
    Bug(55357, "trigamma", "float32"),
    Bug(170798, "pad_constant_integer", "int64"),
    Bug(159632, "searchsorted_nan", "float32"),
    Bug(52241, "ctc_loss", "float64"),
    Bug(104675, "det", "float64"),
    Bug(196787, "logaddexp", "float64"),
    Bug(196697, "slogdet", "float64"),
    Bug(192812, "softmax_multinomial", "float16"),
    Bug(43115, "multinomial_replacement", "float32", starves),
    Bug(198057, "remainder", "float32", by_infinity, {"compile": True}),
    Bug(198119, "avg_pool1d", "float32", overhangs, {"compile": True}),
]


def hunt(bug, seed, seconds):
    """The cases and seconds until the bug shows. Time may last past the default budget."""
    judging = Judging("cpu", **bug.flags)
    spec = load_spec(bundled_specs()[bug.spec])
    judge, began = Judge(spec, judging), time.monotonic()
    chunks = (Chunk(spec, bug.dtype, seed, n, CHUNK, judging.graphs) for n in itertools.count())
    for count, recipe in enumerate((r for chunk in chunks for r in chunk.recipes()), 1):
        verdict, spent = judge(build_case(spec, recipe)), time.monotonic() - began
        if any(bug.matches(finding, verdict.case) for finding in verdict.findings):
            return count, spent
        if count >= Settings.cases and spent > seconds:
            return None
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", default="", help="specs whose name matches this pattern")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=60, help="for each bug and seed")
    options = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    bugs, found = [bug for bug in BUGS if re.search(options.only, bug.spec)], 0
    print(f"torch {torch.__version__}. Medians of the seeds that found it.")
    print(f"{'report':<7} {'spec':<24} {'dtype':<9} found  by default  cases  seconds")
    for bug in bugs:
        runs = [run for seed in range(options.seeds) if (run := hunt(bug, seed, options.seconds))]
        by_default = sum(cases <= Settings.cases for cases, _ in runs)
        row = f"{bug.report:<7} {bug.spec:<24} {bug.dtype:<9} {len(runs):>5} {by_default:>11}"
        if runs:
            row += " {:>6.0f} {:>8.1f}".format(*map(statistics.median, zip(*runs)))
        print(row, *(f"--{flag}" for flag in bug.flags), flush=True)
        found += len(runs) == options.seeds
    print(f"{found} of {len(bugs)} were found on every seed")


if __name__ == "__main__":
    main()
