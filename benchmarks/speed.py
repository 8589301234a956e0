"""Measures opfuzz's speed and memory, each beside what it is compared with, in one run.

    python benchmarks/speed.py [cases|gradient|failures|workers|library|start|growth ...]
    python benchmarks/speed.py checkout --against PATH

The two sides of a ratio take turns, and the median of the rounds is printed. Start-up, which is
mostly `import torch`, is left out except where a whole command is timed.
"""

import argparse
import contextlib
import itertools
import math
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

import judge
import loops
import psutil
import torch

from opfuzz._config.configure import settings_of
from opfuzz._config.settings import Judging
from opfuzz._core.results import Finished, Found, Report, Started, Target
from opfuzz._engine.process import reuse
from opfuzz._engine.schedule.run import run
from opfuzz._generate.build import build_case
from opfuzz._generate.draw import Chunk
from opfuzz._judge.judge import Judge
from opfuzz._load.load import load_spec

CHECKOUT = Path(__file__).resolve().parents[1]
LIBRARY = CHECKOUT / "specs"
SHAPES = ((8, 16), (64, 256))
OPFUZZ = [sys.executable, "-m", "opfuzz"]
REFERENCE = "reference: torch.softmax(x, -1)"
FORWARD_ONLY = "checks: {gradient: false, memory: false}"


def softmax_spec(folder, shape, *lines, op="torch.softmax(x, -1)"):
    path = folder / "softmax.yaml"
    inputs = f"inputs: {{x: {{shape: {list(shape)}, range: -100..100}}}}"
    path.write_text("\n".join([f"op: {op}", "dtypes: [float32]", inputs, *lines]))
    return path


def events(path, **options):
    with tempfile.TemporaryDirectory() as corpus:
        settings = settings_of({"workers": 1, "device": "cpu", "corpus": Path(corpus), **options})
        yield from run([Target(path)], settings, Report(settings.seed), pools=reuse.without_workers)


def search(path, **options):
    """The seconds from start-up to each kind of event, or to `hit`."""
    times = {}
    for event in events(path, **options):
        is_hit = getattr(event, "activity", "").startswith("shrinking")
        times.setdefault("hit" if is_hit else type(event), time.monotonic())
    times["end"] = time.monotonic()
    return {kind: moment - times[Started] for kind, moment in times.items()}


def rate(path, seed):
    """Cases for each second of processor time, which other programs disturb less than the clock."""
    for event in events(path, cases=1000, seed=seed):
        if isinstance(event, Started):
            began = processor_seconds(psutil.Process())
        elif isinstance(event, Finished):
            result, spent = event.result, processor_seconds(psutil.Process()) - began
    assert result.status == "passed", result
    return result.cases / spent


class Cost(NamedTuple):
    seconds: float
    # The largest proportional set size of all processes.
    megabytes: float
    processor_seconds: float


def command(folder, *arguments, exits=(0,), checkout=CHECKOUT):
    began, peak, spent = time.monotonic(), 0, 0
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    process = psutil.Popen(
        [*map(str, arguments)], cwd=folder, env=environment, stdout=subprocess.DEVNULL
    )
    for tick in itertools.count(1):
        with contextlib.suppress(psutil.TimeoutExpired):
            assert process.wait(0.25) in exits, arguments
            break
        # No one waits for the workers, so their times can be read only while they live.
        spent = max(spent, processor_seconds(process))
        # Reading the sizes takes a processor for a while, so this is not done often.
        if tick % 8 == 0:
            peak = max(peak, sum(map(_size, [process, *process.children(recursive=True)])))
    return Cost(time.monotonic() - began, peak / 1e6, spent)


def processor_seconds(process):
    """Of the process and its descendants."""
    total = 0
    for own in (process, *process.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            total += sum(own.cpu_times()[:4])
    return total


def _size(process):
    with contextlib.suppress(psutil.Error):
        return process.memory_full_info().pss
    return 0


def measure_cases(folder, options):
    def compare(label, path, shape, others):
        rounds = [
            [rate(path, seed), *(f(shape, options.seconds) for f in others.values())]
            for seed in range(options.rounds)
        ]
        print(f"{label}, {shape[0]}x{shape[1]}: {median(r[0] for r in rounds):,.0f} cases/s")
        for index, name in enumerate(others, 1):
            if not rounds[0][index]:
                why = "is not installed" if rounds[0][index] is None else "cannot make this shape"
                print(f"  {name} {why}")
                continue
            ratios = sorted(r[0] / r[index] for r in rounds)
            spread = f"{ratios[0]:.2f} to {ratios[-1]:.2f}"
            theirs = f"{median(r[index] for r in rounds):,.0f}/s"
            print(f"  {median(ratios):.2f} times {name} ({theirs}; rounds {spread})", flush=True)

    tests = {"numpy.arrays": loops.with_numpy_arrays, "a bare loop": loops.bare_forward}
    tests["hypothesis-torch"] = loops.with_hypothesis_torch
    for shape in SHAPES:
        compare("Values only", softmax_spec(folder, shape, REFERENCE, FORWARD_ONLY), shape, tests)
    for shape in SHAPES:
        bare = {"a bare loop": loops.bare_with_backward_and_guards}
        compare("Default checks", softmax_spec(folder, shape, REFERENCE), shape, bare)


def measure_gradient(folder, options):
    for label, lines in (("a reference", [REFERENCE]), ("finite differences", [])):
        spec, ratios = load_spec(softmax_spec(folder, (64, 64), *lines)), []
        verdict_on = Judge(spec, Judging("cpu"))
        for seed in range(options.rounds):
            cases = [build_case(spec, r) for r in Chunk(spec, "float32", seed, 0, 100).recipes()]
            verdict_on(cases[0])
            began = time.monotonic()
            assert not any(verdict_on(case).findings for case in cases)
            ours, began = (time.monotonic() - began) / len(cases), time.monotonic()
            x = torch.randn(64, 64, dtype=torch.float64, requires_grad=True)
            assert torch.autograd.gradcheck(lambda x: torch.softmax(x, -1), x)
            ratios.append((time.monotonic() - began) / ours)
        print(f"A whole verdict on 64x64, by {label}: {median(ratios):.0f} times gradcheck's speed")


def measure_failures(folder, options):
    hits, saves = [], []
    for kernel in judge.kernels("bad_", "faults", options.only):
        path = kernel.write_spec(folder)
        runs = [search(path, seed=seed, fail_fast=True) for seed in range(options.seeds)]
        saves += [times.get(Found, math.inf) for times in runs]
        # A hit that is shrunk at once may never be shown as under way.
        hits += [times.get("hit", times.get(Found, math.inf)) for times in runs]
        shown = zip(hits[-len(runs) :], saves[-len(runs) :])
        print(f"  {kernel.name:<44}", *(f"{a:5.1f}/{b:<5.1f}" for a, b in shown), flush=True)
    print(f"Zoo faults found at the default budget: {sum(map(math.isfinite, saves))} of "
          f"{len(saves)} runs. Median {median(hits):.2f} s to the first failure, and "
          f"{median(saves):.2f} s until it is shrunk and saved")  # fmt: skip


def measure_workers(folder, options):
    path = judge.ZOO / "softmax.yaml"
    rounds = [
        {n: search(path, cases=2000, seed=seed, workers=n)["end"] for n in (1, 2, 8)}
        for seed in range(options.rounds)
    ]
    _print_workers("One spec", rounds)


def measure_library(folder, options):
    flags = ["--cases", options.cases, "--seed", 0, "--device", "cpu"]
    flags += ["--dtype", "float32", "--corpus", "library"]
    rounds = []
    for _ in range(options.rounds):
        runs = {
            n: command(folder, *OPFUZZ, "run", LIBRARY, *flags, "--workers", n, exits=(0, 1))
            for n in (1, 2, 8)
        }
        print("  " + ", ".join(f"{n}: {s:.0f} s and {mb:.0f} MB" for n, (s, mb, _) in runs.items()))
        rounds.append({n: cost.seconds for n, cost in runs.items()})
    _print_workers("The library", rounds)


def measure_checkout(folder, options):
    """Each side runs its own copy of the specs that both have, as known failures may differ."""
    if not (other := options.against and options.against.resolve()):
        print("The part `checkout` needs --against.")
        return
    specs = sorted(path.relative_to(other) for path in other.glob("specs/*/*.yaml"))
    specs = [spec for spec in specs if (CHECKOUT / spec).exists()][:: options.every]

    def main_job(checkout, seed):
        flags = ["--cases", 100, "--workers", 8, "--seed", seed, "--device", "cpu"]
        with tempfile.TemporaryDirectory() as empty:
            arguments = [*OPFUZZ, "run", *(checkout / spec for spec in specs), *flags]
            return command(empty, *arguments, exits=(0, 1), checkout=checkout)

    rounds = []
    for seed in range(options.rounds):
        ours, theirs = main_job(CHECKOUT, seed), main_job(other, seed)
        print(*(f"  {a:.0f} against {b:.0f} {n}" for a, b, n in zip(ours, theirs, Cost._fields)))
        rounds.append([a / b if b else math.nan for a, b in zip(ours, theirs)])
    seconds, memory, processor = map(median, zip(*rounds))
    print(f"{len(specs)} specs, relative to {other}: {seconds:.2f} times the time, {processor:.2f} "
          f"times the processor time, and {memory:.2f} times the memory", flush=True)  # fmt: skip


def _print_workers(label, rounds):
    print(f"{label}: two workers are {median(r[1] / r[2] for r in rounds):.2f} times as fast as "
          f"one, and eight take {median(r[8] / r[2] for r in rounds):.2f} times as long as two",
          flush=True)  # fmt: skip


def measure_start(folder, options):
    def seconds(*arguments):
        began = time.monotonic()
        subprocess.run(arguments, cwd=folder, stdout=subprocess.DEVNULL, check=True)
        return time.monotonic() - began

    for word in ("--help", "list"):
        shares = [
            seconds(*OPFUZZ, word) / seconds(sys.executable, "-c", "import torch")
            for _ in range(options.rounds)
        ]
        print(f"opfuzz {word}: {median(shares):.2f} of the time of `import torch`")


def measure_growth(folder, options):
    def compare(label, small, large):
        text = "{0.processor_seconds:.0f} s of processor time and {0.megabytes:.0f} MB".format
        print(f"{label}: {text(small)}. Ten times as many: {text(large)}", flush=True)

    flags = ["--workers", 1, "--seed", 0, "--device", "cpu"]
    path = softmax_spec(folder, SHAPES[0], REFERENCE, FORWARD_ONLY)
    runs = (command(folder, *OPFUZZ, "run", path, *flags, "--cases", n) for n in (4_000, 40_000))
    compare("4,000 cases", *runs)
    path = softmax_spec(folder, SHAPES[0], REFERENCE, op="torch.softmax(x, 0)")
    command(folder, *OPFUZZ, "run", path, *flags, "--fail-fast", "--corpus", "one", exits=(1,))
    softmax_spec(folder, SHAPES[0], REFERENCE)
    saved = next((folder / "one/softmax").iterdir())

    def replay(count):
        for index in range(count):
            shutil.copytree(saved, folder / f"{count}/softmax/{index}")
        return command(folder, *OPFUZZ, "replay", count, "--specs", path, "--device", "cpu")

    compare("30 saved cases", replay(30), replay(300))


def main():
    parts = {n.removeprefix("measure_"): f for n, f in globals().items() if "measure_" in n}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; default: all")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1, help="for each loop of `cases`")
    parser.add_argument("--seeds", type=int, default=1, help="runs for each faulty kernel")
    parser.add_argument("--only", default="", help="faulty kernels whose name matches this")
    parser.add_argument("--cases", type=int, default=50, help="for each spec of the library")
    parser.add_argument("--against", type=Path, help="another checkout of opfuzz")
    parser.add_argument("--every", type=int, default=1, help="`checkout` runs every Nth spec")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part named {min(unknown)}")
    torch.set_num_threads(1)
    print(f"torch {torch.__version__}, Hypothesis {loops.hypothesis.__version__}, "
          f"Python {platform.python_version()}, {psutil.cpu_count()} cores")  # fmt: skip
    for part in options.parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[part](Path(folder), options)


if __name__ == "__main__":
    main()
