"""Would `hypothesis.target` find the zoo's faults in fewer cases? opfuzz does not use it.

    python benchmarks/steering.py [--seeds 5] [--only PATTERN]

Both searches draw one recipe for each example, in rounds of 100. The steered one is told how near
each case's worst error came to its allowance.
"""

import argparse
import contextlib
import tempfile
from pathlib import Path
from statistics import mean
from unittest import mock

import hypothesis
import judge
import torch

from opfuzz._checks.common import mismatch
from opfuzz._checks.gradient import run as gradients
from opfuzz._checks.reference import run as values
from opfuzz._config.settings import Judging
from opfuzz._generate.build import build_case
from opfuzz._generate.draw import choices, recipe_from
from opfuzz._judge.judge import Judge
from opfuzz._load.load import load_spec
from opfuzz._spec.sizes import Empty

ROUND, MOST_CASES = 100, 1200


class Over(BaseException):
    pass


def cases_to_failure(spec, seed, is_steered):
    verdict_on, nearness, count = Judge(spec, Judging("cpu")), [], 0

    def report(trial, check, subject, comparison, label):
        shares = (comparison.error / comparison.allowed).nan_to_num(0, 0)[~comparison.unjudged]
        nearness.append(float(shares.max()) if shares.numel() else 0.0)
        mismatch.report_comparison(trial, check, subject, comparison, label)

    def test(string):
        nonlocal count
        nearness.clear()
        try:
            case = build_case(spec, recipe_from(spec, dtype, string))
        except Empty:
            hypothesis.reject()
        count += 1
        if verdict_on(case).findings or count == MOST_CASES:
            raise Over
        if is_steered:
            hypothesis.target(max(nearness, default=0.0))

    settings = hypothesis.settings(
        max_examples=ROUND,
        deadline=None,
        database=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    with contextlib.suppress(Over), contextlib.ExitStack() as patches:
        for module in (values, gradients):
            patches.enter_context(mock.patch.object(module, "report_comparison", report))
        for number in range(MOST_CASES):
            dtype = spec.dtypes[number % len(spec.dtypes)]
            hypothesis.seed(1000 * seed + number)(settings(hypothesis.given(choices(spec))(test)))()
    return count


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--only", default="", help="kernels whose name matches this pattern")
    options = parser.parse_args()
    torch.set_num_threads(1)
    pairs = []
    with tempfile.TemporaryDirectory() as folder:
        for kernel in judge.kernels("bad_", "faults", options.only):
            spec = load_spec(kernel.write_spec(Path(folder)))
            own = [
                [cases_to_failure(spec, seed, steered) for steered in (False, True)]
                for seed in range(options.seeds * ("sample" not in spec.checks))
            ]
            print(f"{kernel.name:<44}", *(f"{a:>4}/{b:<4}" for a, b in own), flush=True)
            pairs += own
    plain, steered = zip(*pairs)
    print(f"Steering took fewer cases in {sum(b < a for a, b in pairs)} of {len(pairs)} runs, and "
          f"more in {sum(b > a for a, b in pairs)}. Mean cases to a failure: "
          f"{mean(plain):.1f} without it, {mean(steered):.1f} with it")  # fmt: skip


if __name__ == "__main__":
    main()
