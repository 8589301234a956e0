"""Measures the `sample` check: rare faults found, false alarms, and the cost of validating.

    python benchmarks/samplers.py [faults|alarms|overhead]

`faults` goes through the command line, as a user does.
"""

import argparse
import itertools
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch
from judge import ZOO, opfuzz

from opfuzz._checks.common.trial import Trial
from opfuzz._checks.sample import frequencies
from opfuzz._checks.sample.distributions.categorical import Categorical
from opfuzz._checks.sample.draws import DrawLoop
from opfuzz._config.settings import Judging
from opfuzz._core.case import Case
from opfuzz._core.layouts import lay_out
from opfuzz._execute.call import Runner
from opfuzz._execute.isolation import Isolation
from opfuzz._execute.repeat import Repeater
from opfuzz._generate.build import build_case
from opfuzz._generate.draw import Chunk
from opfuzz._judge.judge import Judge
from opfuzz._load.load import load_spec

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
MASKED_LOGITS = """
op: logits.softmax(-1).multinomial(1)
dtypes: [%s]
dims: {B: 1..128, N: 1..50}
inputs: {logits: {shape: [B, N], values: logits}}
checks: {sample: {logits: logits}}
"""
BIASED = """
op: (p.double() * (1 + 0.02 * (torch.arange(10) == 3))).multinomial(1)
dtypes: [float32]
dims: {B: 1..%d}
inputs: {p: {shape: [B, 10], values: weights}}
checks: {sample: {weights: p}}
"""
NEGATIVES = f"extends: {EXAMPLES}/negative_sampling/negatives.yaml\n"
RECOMMENDER = f"op: {EXAMPLES}/negative_sampling/recommender.py"
ZOO_SAMPLER = f"extends: {ZOO}/multinomial.yaml\ndtypes: [float32]\nop: {ZOO}/multinomial.py"
# Each spec, with the kinds of failure that it should show.
EXPECTED = {
    "masked logits, float16": (MASKED_LOGITS % "float16", {"masked"}),
    "masked logits, float32": (MASKED_LOGITS % "float32", set()),
    "inverse CDF": (f"{NEGATIVES}{RECOMMENDER}:negatives_normalised_first", {"range", "masked"}),
    "inverse CDF, fixed": (NEGATIVES, set()),
    "zoo: CDF shortfall": (f"{ZOO_SAMPLER}:bad_cdf_shortfall", {"masked"}),
    "zoo: shared draw": (f"{ZOO_SAMPLER}:bad_shared_draw", {"independence"}),
    "2% bias, B <= 64": (BIASED % 64, {"frequency"}),
    "2% bias, B <= 4096": (BIASED % 4096, {"frequency"}),
}
CORRECT = [
    f"{ZOO_SAMPLER}:good",
    NEGATIVES,
    MASKED_LOGITS % "float32",
    f"extends: {EXAMPLES}/masked_actions/rollout.yaml",
    *(f"extends: {name}" for name in ("top_k_top_p", "randperm", "bernoulli", "dropout")),
    *(f"extends: {name}" for name in ("randn", "exponential_")),
]
# The op, the shape of its weights, and how many calls to time.
TIMED = [
    ("p.multinomial(1)", (128, 50), 2000),
    ("p.multinomial(1)", (8, 50_257), 40),
    ("p.multinomial(8)", (128, 50), 2000),
    ("p.multinomial(4096, True)", (1, 4096), 1000),
    ("p.multinomial(1)", (1, 10), 10_000),
]


def write_spec(folder, text):
    (path := folder / "spec.yaml").write_text(text)
    return path


def measure_faults(folder, options):
    print(f"{'sampler':<26} {'as expected':>12} {'real seeds':>11} {'median':>8} {'slowest':>8}")
    for name, (text, kinds) in EXPECTED.items():
        if options.only not in name:
            continue
        right, seconds, failures = 0, [], []
        for seed in range(options.seeds):
            with tempfile.TemporaryDirectory() as corpus:
                began = time.time()
                flags = ["--workers", 2, "--seed", seed, "--corpus", corpus]
                (result,) = opfuzz(folder, "run", write_spec(folder, text), *flags)
                # Until the last failure was shrunk and saved, or else until the run's end.
                saved = [path.stat().st_mtime for path in Path(corpus).rglob("case.json")]
                seconds.append(max(saved, default=time.time()) - began)
            found = {failure["kind"] for failure in result["failures"]}
            right += kinds <= found if kinds else result["status"] == "passed"
            failures += [f for f in result["failures"] if f["kind"] in ("masked", "range")]
        real = sum("It has a real seed" in str(failure["notes"]) for failure in failures)
        counts = f"{right} of {options.seeds}", f"{real} of {len(failures)}" if failures else ""
        times = f"{statistics.median(seconds):>6.0f} s {max(seconds):>6.0f} s"
        print(f"{name:<26} {counts[0]:>12} {counts[1]:>11} {times}", flush=True)


def measure_alarms(folder, options):
    specs, totals = [load_spec(write_spec(folder, text)) for text in CORRECT], Counter()
    for seed, spec in zip(range(options.runs), itertools.cycle(specs)):
        dtype = spec.dtypes[seed // len(specs) % len(spec.dtypes)]
        judge, findings = Judge(spec, Judging("cpu")), []
        for recipe in Chunk(spec, dtype, seed, 1, options.cases).recipes():
            verdict = judge(build_case(spec, recipe))
            findings += verdict.findings
            totals.update(cases=1, draws=verdict.coverage.draw_counts.draws)
        totals.update(runs=1, alarms=bool(findings))
        if findings:
            print(f"{spec.op.text}, {dtype}, seed {seed}: {findings[0].message}", flush=True)
    print(", ".join(f"{totals[key]:,} {key}" for key in ("runs", "cases", "draws", "alarms")))


def measure_overhead(folder, options):
    print(f"{'op':<26} {'weights':>11} {'validating':>11} {'and counting':>13}")
    for op, shape, calls in TIMED:
        options = f"{{weights: p, replacement: {'True' in op}}}"
        text = f"op: {op}\ninputs: {{p: {{shape: {list(shape)}}}}}\nchecks: {{sample: {options}}}"
        weights = torch.rand(shape) * (torch.arange(shape[1]) % 5 == 0)
        spec = load_spec(write_spec(folder, text))
        rounds = [overheads(spec, weights, calls) for _ in range(7)]
        validating, counting = map(statistics.median, zip(*rounds))
        print(f"{op:<26} {list(shape)!s:>11} {validating:>+11.0%} {counting:>+13.0%}", flush=True)


def overheads(spec, weights, calls):
    """Against a bare loop over the op: validating every draw, and counting them as well."""
    case = Case("float32", {}, {"p": lay_out(weights, "contiguous")})
    runner = Runner(spec, torch.device("cpu"), lambda phase, case: None, spec.op, Isolation(spec))
    trial = Trial(spec, runner.run(case), False, runner.watch, True)
    loop = DrawLoop(trial, Categorical(spec, case, False), Repeater(runner, trial.outcome))
    op, times = spec.op.as_function()[0], [time.perf_counter()]
    for _ in range(calls):
        op(weights)
    times.append(time.perf_counter())
    for chunks in (0, 1):
        frequencies.tally(loop, loop.batches(calls), chunks)
        times.append(time.perf_counter())
    bare, validating, counting = (b - a for a, b in itertools.pairwise(times))
    return validating / bare - 1, counting / bare - 1


def main():
    parts = {"faults": measure_faults, "alarms": measure_alarms, "overhead": measure_overhead}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("part", nargs="?", choices=parts, help="default: all three")
    parser.add_argument("--only", default="", help="samplers of `faults` with this in their name")
    parser.add_argument("--seeds", type=int, default=3, help="runs for each sampler of `faults`")
    parser.add_argument("--runs", type=int, default=1000, help="of correct samplers")
    parser.add_argument("--cases", type=int, default=20, help="in each of those runs")
    options = parser.parse_args()
    torch.set_num_threads(1)
    for part in [options.part] if options.part else parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[part](Path(folder), options)


if __name__ == "__main__":
    main()
