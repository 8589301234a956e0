"""Measures the judge on the zoo: faults found, false alarms, and two hand-written tests beside it.

    python benchmarks/judge.py [faults|alarms|baselines|scripts|triton-faults|triton-alarms]
        [--only PATTERN]

All but `baselines` and `triton-faults` go through the command line, as a user does.
"""

import argparse
import importlib
import json
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from opfuzz._config.settings import Settings
from opfuzz._load.load import load_spec

ZOO = Path(__file__).resolve().with_name("zoo")
TRITON, RARE = ZOO / "interpreted", ZOO / "rare"
LARGE_GRID = "state_decay__bad_heads_on_second_axis"
SECONDS = 60
LOOPS = ("linear_scan", "gated_attention", "delta_rule", "mamba_scan")


@dataclass(frozen=True)
class Kernel:
    spec: str
    module: str
    function: str
    home: Path = ZOO

    @property
    def name(self):
        return f"{self.spec}__{self.function.rpartition('__')[2]}"

    @property
    def needs_huge(self):
        """A fault of int32 offsets does, and so its twin is run that way too."""
        is_honest = self.function.startswith("good")
        text = (self.home / f"{self.module}.py").read_text() if is_honest else self.function
        return "bad_int32_" in text

    def write_spec(self, folder, op=None):
        op = op or f"{self.module}.py:{self.function}"
        path = folder / "specs" / f"{self.name}.yaml"
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"extends: {self.home / self.spec}.yaml\nop: {self.home}/{op}\n")
        return path


def kernels(prefix, module, only):
    """The functions of each op's own file that start with `prefix`, and those of `module`."""

    def functions(name, pattern):
        return re.findall(rf"^def ({pattern})\(", (ZOO / f"{name}.py").read_text(), re.MULTILINE)

    specs = sorted(path.stem for path in ZOO.glob("*.yaml"))
    found = [Kernel(spec, spec, f) for spec in specs for f in functions(spec, rf"{prefix}\w*")]
    found += [Kernel(f.partition("__")[0], module, f) for f in functions(module, r"[a-z]\w*__\w+")]
    return [kernel for kernel in found if re.search(only, kernel.name)]


def kernels_in(home, prefix, only):
    found = [
        Kernel(path.stem, path.stem, function, home)
        for path in sorted(home.glob("*.py"))
        for function in re.findall(rf"^def ({prefix}\w*)\(", path.read_text(), re.MULTILINE)
    ]
    return [kernel for kernel in found if re.search(only, kernel.name)]


def triton_kernels(prefix, only):
    return kernels_in(TRITON, prefix, only)


def opfuzz(folder, *arguments):
    with tempfile.NamedTemporaryFile() as report:
        command = [sys.executable, "-m", "opfuzz", *map(str, arguments), "--json", report.name]
        # The zoo is written for the CPU.
        command += ["--device", "cpu"]
        subprocess.run(command, cwd=folder, capture_output=True, check=False)
        return json.loads(Path(report.name).read_text())["results"]


def hunt(folder, kernel, seed, allowed=()):
    """Whether the default budget finds it, and the seconds until it is shrunk and saved."""
    flags = [kernel.write_spec(folder), "--workers", 1, "--fail-fast", "--seed", seed]
    flags += [word for severity in allowed for word in ("--allow", severity)]
    for budget in ([],) if allowed else ([], ["--time", SECONDS]):
        began = time.monotonic()
        results = opfuzz(folder, "run", *flags, *budget, "--corpus", f"corpus/{seed}")
        if any(result["failures"] for result in results):
            return not budget, time.monotonic() - began
    return False, float("inf")


def measure_faults(folder, options):
    faulty, outcomes = kernels("bad_", "faults", options.only), {}

    def hunts(kernel):
        return [hunt(folder, kernel, seed, options.allow) for seed in range(options.seeds)]

    print(f"{'faulty kernel':<44} default budget   within {SECONDS} s   slowest")
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for kernel, runs in zip(faulty, pool.map(hunts, faulty)):
            by_default, slowest = sum(run[0] for run in runs), max(run[1] for run in runs)
            in_time = sum(run[1] <= SECONDS for run in runs)
            outcomes[kernel] = by_default == len(runs), in_time == len(runs), runs
            print(f"{kernel.name:<44} {by_default:>14} {in_time:>13} {slowest:>7.1f} s", flush=True)
    for label, is_added in (("the zoo's own", False), ("added", True)):
        group = [o for kernel, o in outcomes.items() if (kernel.module == "faults") == is_added]
        counts = sum(o[0] for o in group), sum(o[1] for o in group)
        print(f"Of {len(group)} faults ({label}), on every seed: {counts[0]} at the default "
              f"budget, {counts[1]} within {SECONDS} s")  # fmt: skip
    seconds = [run[1] for outcome in outcomes.values() for run in outcome[2]]
    print(f"Median time from the start to a saved case: {statistics.median(seconds):.1f} s")
    replay(folder, "the faulty kernels", "failing")
    for kernel in faulty:
        kernel.write_spec(folder, f"{kernel.spec}.py:good")
    replay(folder, "the correct kernels", "fixed")


def replay(folder, label, expected):
    results = opfuzz(folder, "replay", "corpus")
    print(f"Saved cases with {label}: {dict(Counter(result['status'] for result in results))}")
    for result in (result for result in results if result["status"] != expected):
        print(f"  {result['status']} {result['case']} {result['reason'] or ''}")


def measure_alarms(folder, options):
    correct = kernels("good", "plain", options.only)
    # A reference that loops over time takes ten times as long to judge.
    shares = {kernel: 1 / 8 if kernel.spec in LOOPS else 1 for kernel in correct}
    units = sum(shares[k] * len(load_spec(ZOO / f"{k.spec}.yaml").dtypes) for k in correct)
    corpus, results = Path(options.corpus or folder / "corpus").resolve(), []
    for share in sorted(set(shares.values())):
        specs = [kernel.write_spec(folder) for kernel in correct if shares[kernel] == share]
        cases = math.ceil(options.cases * share / units)
        flags = "--cases", cases, "--seed", options.seed, "--corpus", corpus
        results += opfuzz(folder, "run", *specs, *flags)
    print_alarms(correct, results)


def print_alarms(correct, results):
    print(f"{'correct kernel':<30} {'cases':>7} {'alarms':>7} {'unjudged':>9} {'worst dtype':>12}")
    for kernel in correct:
        own = [result for result in results if result["spec"] == kernel.name]
        total = {key: sum(r[key] for r in own) for key in ("cases", "elements", "unjudged")}
        alarms = sum(result["status"] != "passed" for result in own)
        shares = [r["unjudged"] / max(r["elements"], 1) for r in (total, *own)]
        unjudged = f"{shares[0]:>9.2%} {max(shares):>12.2%}"
        print(f"{kernel.name:<30} {total['cases']:>7} {alarms:>7} {unjudged}")
    for result in (result for result in results if result["status"] != "passed"):
        print(result["spec"], result["dtype"], result["reason"] or result["failures"])
    alarms = sum(result["status"] != "passed" for result in results)
    print(f"{alarms} alarms in {sum(result['cases'] for result in results):,} cases")


def cases_until_found(kernel, seed):
    """Searches in this process, as the gate does: a command takes longer to start than to find."""
    from gate import verdicts

    spec = load_spec(TRITON / f"{kernel.spec}.yaml", f"{TRITON / kernel.spec}.py:{kernel.function}")
    search = verdicts(spec, Settings.cases, seed, huge=kernel.needs_huge)
    return next((count for count, verdict in enumerate(search, 1) if verdict.findings), math.inf)


def finds_large_grid(folder, kernel, seed):
    """Only the engine aims at a grid's limit. It does so whatever the budget."""
    flags = "--cases", 1, "--dtype", "float32", "--shrink-time", 0.1, "--workers", 1, "--seed", seed
    results = opfuzz(folder, "run", kernel.write_spec(folder), *flags, "--corpus", f"corpus/{seed}")
    return any("65,535" in f["message"] for result in results for f in result["failures"])


def measure_triton_faults(folder, options):
    import torch

    torch.set_num_threads(1)
    sys.path += [str(ZOO.parents[1] / "tests" / name) for name in ("", "quality")]
    faulty, always = triton_kernels("bad_", options.only), 0
    print(f"{'faulty kernel':<48} seeds  cases until found")
    for kernel in faulty:
        if kernel.name == LARGE_GRID:
            counts, found = "", [finds_large_grid(folder, kernel, s) for s in range(options.seeds)]
        else:
            counts = [cases_until_found(kernel, seed) for seed in range(options.seeds)]
            found = [count < math.inf for count in counts]
        always += all(found)
        print(f"{kernel.name:<48} {sum(found):>5}  {counts}", flush=True)
    print(f"Of {len(faulty)} faults, {always} are found on every seed at the default budget")


def measure_triton_alarms(folder, options):
    correct, results = triton_kernels("good", options.only), []
    corpus = Path(options.corpus or folder / "corpus").resolve()
    flags = "--cases", options.triton_cases, "--seed", options.seed, "--corpus", corpus
    for huge in (False, True):
        if specs := [kernel.write_spec(folder) for kernel in correct if kernel.needs_huge == huge]:
            results += opfuzz(folder, "run", *specs, *flags, "--workers", 1, *["--huge"] * huge)
    print_alarms(correct, results)


def measure_scripts(folder, options):
    """Exports each fault's first case, and runs the script again once the kernel is right."""

    def verdict(kernel):
        home = folder / kernel.name
        (home / "specs").mkdir(parents=True)
        (home / "specs/op.yaml").write_text(f"extends: {ZOO / kernel.spec}.yaml\nop: ../op.py:op")
        start = f"import sys\nsys.path.append({str(ZOO)!r})\n"
        (home / "op.py").write_text(f"{start}from {kernel.module} import {kernel.function} as op")
        results = opfuzz(
            home, "run", "specs", "--workers", 1, "--fail-fast", "--seed", options.seed
        )
        if not (cases := [f["case"] for result in results for f in result["failures"]]):
            return "not found", ""
        command = [sys.executable, "-m", "opfuzz", "show", cases[0], "--export", "bug.py"]
        done = subprocess.run(
            [*command, "--device", "cpu"], cwd=home, capture_output=True, text=True, check=False
        )
        if done.returncode:
            return "not exported", done.stderr.strip()
        (home / "op.py").write_text(f"{start}from {kernel.spec} import good as op")
        done = subprocess.run(
            [sys.executable, "-B", "bug.py"], cwd=home, capture_output=True, text=True, check=False
        )
        lines = f"{len((home / 'bug.py').read_text().splitlines())} lines"
        return ("fails after the fix", done.stderr[-300:]) if done.returncode else ("right", lines)

    faulty, counts = kernels("bad_", "faults", options.only), Counter()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for kernel, (word, detail) in zip(faulty, pool.map(verdict, faulty)):
            counts[word] += 1
            print(f"{kernel.name:<44} {word}  {detail}", flush=True)
    print(f"Scripts of {len(faulty)} faults: {dict(counts)}")


def measure_baselines(folder, options):
    import baselines
    import torch

    torch.set_num_threads(1)
    sys.path.insert(0, str(ZOO))
    tests = {"assert_close": baselines.assert_close_fails, "Hypothesis": baselines.hypothesis_fails}
    faulty = kernels("bad_", "faults", options.only)
    for label, group in (
        ("faults found (the zoo's own)", [k for k in faulty if k.module != "faults"]),
        ("faults found (added)", [k for k in faulty if k.module == "faults"]),
        ("correct kernels rejected", kernels("good", "plain", options.only)),
    ):
        # Neither test can compare a sampler with its reference, and ops without faults have none.
        group = [kernel for kernel in group if kernel.spec in baselines.INPUTS]
        for name, fails in tests.items():
            count = sum(
                fails(
                    kernel.spec,
                    getattr(importlib.import_module(kernel.module), kernel.function),
                    importlib.import_module(kernel.spec).reference,
                )
                for kernel in group
            )
            print(f"{name:<13} {label}: {count} of {len(group)}", flush=True)


def main():
    parts = {"faults": measure_faults, "alarms": measure_alarms, "baselines": measure_baselines}
    parts["scripts"] = measure_scripts
    parts |= {"triton-faults": measure_triton_faults, "triton-alarms": measure_triton_alarms}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("part", nargs="?", choices=parts, help="default: all")
    parser.add_argument("--only", default="", help="kernels whose name matches this pattern")
    parser.add_argument("--seeds", type=int, default=5, help="runs for each faulty kernel")
    parser.add_argument("--cases", type=int, default=300_000, help="on all correct kernels")
    parser.add_argument("--triton-cases", type=int, default=400, help="per twin and dtype")
    parser.add_argument("--seed", type=int, default=0, help="for `alarms` and `scripts`")
    parser.add_argument("--allow", action="append", default=[], help="a severity, for `faults`")
    parser.add_argument("--corpus", help="where to keep any false alarm")
    options = parser.parse_args()
    for part in [options.part] if options.part else parts:
        if part.startswith("triton"):
            os.environ["TRITON_INTERPRET"] = "1"
        with tempfile.TemporaryDirectory() as folder:
            parts[part](Path(folder), options)


if __name__ == "__main__":
    main()
