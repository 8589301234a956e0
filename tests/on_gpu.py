"""Runs the tests marked `cuda` and the bundled specs on a GPU, the most telling first.

FOLDER gets report.md, logs.tar.gz, and cases.tar.gz if any case was saved. A call that leaves steps
undone gives the command that goes on, which needs none of these files. opfuzz need not be
installed.
"""

import argparse
import contextlib
import importlib.util
import itertools
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
import traceback
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

import psutil

ROOT = Path(__file__).resolve().parents[1]
CORE = ("softmax", "matmul", "layer_norm", "attention", "cross_entropy", "multinomial", "topk")
CORES = len(os.sched_getaffinity(0))
SCALING_SECONDS = 5
# Services that lend a GPU limit the size of a file that comes back.
ARCHIVE_BYTES = 15 * 2**20
GOOD, BAD, UNDONE = ("known", "passed"), ("failed", "error", "timed out"), ("cut off", "not run")
WORST_FIRST = (*BAD, *UNDONE, "inconclusive", "skipped", *GOOD)


@dataclass
class Step:
    """One command, which is given the path of its JSON or JUnit report as its last argument."""

    name: str
    command: list
    # A step that takes all of the cores runs alone.
    cores: int = CORES
    seconds: float = 360
    is_test: bool = False
    is_measured: bool = False

    number: int = 0
    status: str = "not run"
    summary: str = ""
    details: list = field(default_factory=list)
    environment: dict = field(default_factory=dict)
    took: float = 0


def fuzzing(name, specs, device, workers, *flags, **options):
    command = [sys.executable, "-m", "opfuzz", "run", *specs, "--device", device, "--seed", 1]
    command += ["--workers", workers, "--shrink-time", 5, "--corpus", "../corpus", *flags, "--json"]
    return Step(name, command, **options)


def plan(device):
    """The first step is the smoke test. Tests come in the order of their file."""
    one = "--dtype", "float32"
    steps = [fuzzing("smoke test", ["softmax"], device, 1, *one, "--cases", 10, seconds=120)]
    file = ROOT / "tests" / "test_cuda.py"
    for name in re.findall(r"^def (test_\w+)", file.read_text(), re.MULTILINE):
        command = [sys.executable, "-m", "pytest", f"{file}::{name}", "-m", "cuda", "-p", "xdist"]
        command += ["-p", "no:cacheprovider", "--basetemp", "tmp", "--junitxml"]
        steps.append(Step(name, command, cores=2, is_test=True))
    groups = {"core specs": []}
    for path in sorted((ROOT / "specs").rglob("*.yaml")):
        group = "core specs" if path.stem in CORE else f"specs/{path.parent.name}"
        groups.setdefault(group, []).append(path)
    workers = min(CORES, 4)
    for name, paths in groups.items():
        steps.append(fuzzing(name, paths, device, workers, "--cases", 100, cores=workers))
    for workers in (1, 4, 8):
        name, flags = f"scaling, --workers {workers}", (*one, "--time", SCALING_SECONDS)
        steps.append(
            fuzzing(name, ["softmax"], device, workers, *flags, seconds=90, is_measured=True)
        )
    return steps


def environment(device, work):
    given = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    paths = [ROOT, *[ROOT / "tests" / "sim"] * (device == "sim"), *given]
    # With the first, Triton's kernels would pass without touching the GPU.
    unwanted = "TRITON_INTERPRET", "PYTEST_ADDOPTS", "PYTHONDONTWRITEBYTECODE"
    # A read-only image may hold no bytecode, and then each process would compile torch again.
    is_compiled = os.path.exists(importlib.util.find_spec("torch").cached)
    cache = {} if is_compiled else {"PYTHONPYCACHEPREFIX": str(work / "bytecode")}
    return (
        cache
        | {name: value for name, value in os.environ.items() if name not in unwanted}
        | {
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, paths)),
            "PYTHONUNBUFFERED": "1",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        }
    )


def read_specs(step, path):
    """Yields the status, the name and the explanation of each result."""
    report = json.loads(path.read_text())
    step.environment = report["environment"]
    if step.is_measured and not report["interrupted"]:
        cases = sum(result["cases"] for result in report["results"])
        step.summary = f"{cases / SCALING_SECONDS:.0f} cases a second"
    for result in report["results"]:
        words = [f"{failure['message']} ({failure['case']})" for failure in result["failures"]]
        words += [*result["known"], result["reason"] or ""]
        yield result["status"], f"{result['spec']} {result['dtype']}", " ".join(words)
    for error in report["errors"]:
        yield "error", "the run", error


def read_tests(step, path):
    statuses = {"failure": "failed", "error": "error", "skipped": "skipped"}
    # An interrupted test has an entry with no name and no failure.
    for test in (test for test in ElementTree.parse(path).iter("testcase") if test.get("name")):
        parts = [(statuses[p.tag], p.get("message", "")) for p in test if p.tag in statuses]
        status, why = parts[0] if parts else ("passed", "")
        yield status, test.get("name"), why


def tally(statuses):
    counts = Counter(statuses)
    return ", ".join(f"{counts[status]} {status}" for status in WORST_FIRST if counts[status])


class Running:
    def __init__(self, step, folder, env, seconds):
        self.step, self.folder, self.began = step, folder, time.monotonic()
        self.limit = self.began + min(step.seconds, seconds)
        self.result = folder / ("result.xml" if step.is_test else "result.json")
        self.why_stopped, self.kill_at, self.family, self.memory = None, None, [], []
        folder.mkdir()
        with (folder / "log.txt").open("w") as log:
            self.process = subprocess.Popen(
                list(map(str, [*step.command, self.result])),
                cwd=folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        # What the report is to say if this script is killed.
        step.status = "cut off"
        if step.is_measured:
            threading.Thread(target=self.watch_memory, daemon=True).start()

    def watch_memory(self):
        query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
        with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
            while self.process.returncode is None:
                self.memory.append(sum(map(int, subprocess.check_output(query, timeout=9).split())))
                time.sleep(0.5)

    def send(self, number):
        # opfuzz's workers have a group of their own, and cannot be traced once their parent ends.
        with contextlib.suppress(psutil.Error):
            if self.process.returncode is None:
                self.family += psutil.Process(self.process.pid).children(recursive=True)
        groups = {self.process.pid}
        for member in self.family if number == signal.SIGKILL else ():
            with contextlib.suppress(OSError):
                groups |= {os.getpgid(member.pid)} if member.is_running() else set()
        for group in groups:
            with contextlib.suppress(OSError):
                os.killpg(group, number)

    def interrupt(self, why, grace):
        """opfuzz and pytest then report what they have."""
        if not self.why_stopped:
            self.why_stopped, self.kill_at = why, time.monotonic() + grace
            self.send(signal.SIGINT)

    def is_over(self):
        return self.process.poll() is not None or (self.kill_at and time.monotonic() > self.kill_at)

    def finish(self):
        # No waiting follows, as a process that is stuck in the driver may never end.
        self.send(signal.SIGKILL)
        step, code = self.step, self.process.returncode
        step.took = time.monotonic() - self.began
        try:
            rows = list((read_tests if step.is_test else read_specs)(step, self.result))
            status = min((row[0] for row in rows), key=WORST_FIRST.index)
        except (OSError, ValueError, LookupError, TypeError, ElementTree.ParseError):
            rows, status = [], "error"
        # opfuzz also exits with 2 if it could judge nothing.
        is_unexplained = code and status not in BAD and (status in GOOD or code != 2)
        step.status = self.why_stopped or ("error" if is_unexplained else status)
        words = [tally(row[0] for row in rows) or "no readable result", step.summary]
        words += [f"exit code {code}"] if code else ["killed"] * (code is None)
        if self.memory:
            words.append(f"{max(self.memory) - self.memory[0]} MiB of GPU memory")
        step.summary = "; ".join(filter(None, words))
        for status, name, why in (row for row in rows if row[0] != "passed"):
            why = " ".join(why.replace("../corpus", "corpus").split())
            step.details.append(f"- {status}: {name}. {why[:600]}")
        if step.status in ("error", "timed out") or (step.is_test and step.status == "failed"):
            with (self.folder / "log.txt").open("rb") as log:
                log.seek(max(log.seek(0, os.SEEK_END) - 3000, 0))
                step.details.append(f"\n````\n{log.read().decode(errors='replace')}\n````")


@contextlib.contextmanager
def replacing(path):
    """A kill leaves the old file or the new one."""
    partial = path.with_name(f"{path.name}.partial")
    yield partial
    partial.replace(path)


def pack(archive, root, paths):
    """Takes each path whole or not at all, the smallest first. Gives those that did not fit."""
    files = {p: [f for f in (p, *p.rglob("*")) if f.is_file()] for p in paths}
    sizes = {p: sum(file.stat().st_size + 512 for file in files[p]) for p in paths}
    room, left_out = ARCHIVE_BYTES, []
    with replacing(archive) as partial, tarfile.open(partial, "w:gz", compresslevel=1) as tar:
        for path in sorted(paths, key=sizes.get):
            if (room := room - sizes[path]) < 0:
                left_out.append(str(path.relative_to(root)))
                continue
            for file in files[path]:
                tar.add(file, file.relative_to(root))
    return left_out


def as_ranges(numbers):
    runs = itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    runs = [[number for _, number in run] for _, run in runs]
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def ranges(text):
    numbers = set()
    for part in text.split(","):
        first, last = map(int, part.split("-") if "-" in part else (part, part))
        if not 1 <= first <= last < 1000:
            raise ValueError(part)
        numbers.update(range(first, last + 1))
    return numbers


class Call:
    def __init__(self, options, steps, out, work):
        self.options, self.out, self.work, self.total = options, out, work, len(steps)
        # The smoke test is part of every call, as the machine may be another one.
        chosen = options.steps or range(len(steps) + 1)
        self.steps = [step for step in steps if step.number == 1 or step.number in chosen]
        self.began, self.running, self.finished = time.monotonic(), [], []
        self.ending, self.signal, self.packing = None, None, []

    def run(self):
        seconds, env = self.options.seconds, environment(self.options.device, self.work)
        grace = min(seconds / 10, 15)
        # One grace is for the steps to stop, and one for packing.
        stop_at, waiting, smoke = self.began + seconds - 2 * grace, list(self.steps), self.steps[0]
        while self.running or (waiting and not self.ending):
            now = time.monotonic()
            for one in [one for one in self.running if one.is_over()]:
                self.finish(one)
            if self.finished and smoke.status not in GOOD and not self.options.keep_going:
                self.ending = self.ending or "The smoke test did not pass. See --keep-going."
            if self.signal or now > stop_at:
                self.ending = self.ending or self.signal or "The time ran out."
                for one in self.running:
                    one.interrupt("cut off", min(grace, 3) if self.signal else grace)
            for one in (one for one in self.running if now > one.limit):
                one.interrupt("timed out", grace)
            free = CORES - sum(one.step.cores for one in self.running)
            if waiting and not self.ending and (waiting[0].cores <= free or not self.running):
                if now > stop_at - grace:
                    self.ending = "Too little time was left to start another step."
                    continue
                step = waiting.pop(0)
                # A step that hangs must not take every later call for itself.
                limit = seconds * 0.6
                self.running.append(Running(step, self.work / str(step.number), env, limit))
                self.write_report()
            else:
                time.sleep(0.05)

    def finish(self, one):
        self.running.remove(one)
        self.finished.append(one)
        one.finish()
        self.write_report()
        step = one.step
        say(f"{step.number:3} {step.status:12} {step.name} ({step.took:.0f} s): {step.summary}")
        # Packing takes time, which steps that are being stopped do not have.
        if not any(other.why_stopped for other in self.running):
            self.pack()
            self.write_report()

    def pack(self):
        # A name with a dot in front is a case that is still being written.
        cases = [path.parent for path in self.work.glob("corpus/*/[!.]*/case.json")]
        logs = [path for one in self.finished for path in one.folder.iterdir() if path.is_file()]
        logs += [one.folder / "tmp" for one in self.finished if one.step.status in BAD]
        self.packing = []
        for name, paths in (("cases.tar.gz", cases), ("logs.tar.gz", logs)):
            try:
                if paths and (left_out := pack(self.out / name, self.work, paths)):
                    self.packing.append(f"Too large for {name}: {', '.join(left_out)}.")
            except OSError as error:
                self.packing.append(f"{name} could not be brought up to date: {error}")

    def command(self, numbers):
        options = self.options
        # A folder that came from a variable may be another one next time.
        names = [n for n, v in os.environ.items() if v == options.folder and "PWD" not in n]
        folder = f'"${names[0]}"' if names else shlex.quote(options.folder)
        flags = ["--steps", as_ranges(numbers), "--seconds", f"{options.seconds:g}"]
        flags += ["--device", options.device] * (options.device != "cuda")
        flags += ["--keep-going"] * options.keep_going
        return " ".join([shlex.join([sys.orig_argv[0], sys.argv[0]]), folder, *flags])

    def overview(self):
        facts = [", ".join(map("{0[0]} {0[1]}".format, s.environment.items())) for s in self.steps]
        devices = " and on ".join(dict.fromkeys(filter(None, facts)))
        lines = [f"Ran on {devices}." if devices else "No step reported a device."]
        if self.options.device != "cuda":
            lines[0] += " This says nothing of a GPU."
        counts, took = tally(step.status for step in self.steps), time.monotonic() - self.began
        lines.append(
            f"This call has {len(self.steps)} of the {self.total} steps. After {took:.0f} s: "
            f"{counts}."
        )
        lines += [*filter(None, [self.ending]), *self.packing]
        if undone := [step.number for step in self.steps if step.status in UNDONE]:
            return [*lines, "To go on:", f"    {self.command(undone)}"]
        return [*lines, "No step of this call is left to run."]

    def write_report(self):
        lines = ["# opfuzz on a device", *(f"\n{line}" for line in self.overview())]
        lines += ["\n| | Step | Status | Seconds | Results |\n|---|---|---|---|---|"]
        for s in self.steps:
            lines.append(f"| {s.number} | {s.name} | {s.status} | {s.took:.0f} | {s.summary} |")
        for step in (step for step in self.steps if step.details):
            lines += [f"\n## {step.number}. {step.name}: {step.status}\n", *step.details]
        with replacing(self.out / "report.md") as partial:
            partial.write_text("\n".join(lines) + "\n", "utf-8", "replace")


def say(*lines):
    # Losing the terminal is no reason to lose the run.
    with contextlib.suppress(OSError):
        print(*lines, sep="\n", flush=True)


def main(plan=plan):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", default="gpu-report", metavar="FOLDER")
    parser.add_argument("--seconds", type=float, default=540, help="hard limit (default: 540)")
    parser.add_argument("--steps", type=ranges, help="only these and the smoke test, as in 4,9-12")
    parser.add_argument("--list", action="store_true", help="show the steps, and run none")
    parser.add_argument("--keep-going", action="store_true", help="even if the smoke test fails")
    parser.add_argument("--device", choices=("cuda", "sim"), default="cuda")
    options = parser.parse_args()
    steps = plan(options.device)
    for number, step in enumerate(steps, 1):
        step.number = number
    if max(options.steps or [1]) > len(steps) or not options.seconds > 0:
        parser.error(f"--steps go from 1 to {len(steps)}, and --seconds must be above 0")
    if options.list:
        say(*(f"{step.number:3} {step.name}" for step in steps))
        return 0
    folder = Path(options.folder).resolve()
    places = itertools.chain([folder], (folder / f"part-{n}" for n in itertools.count(2)))
    out = next(place for place in places if not (place / "report.md").exists())
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="on-gpu-", ignore_cleanup_errors=True) as work:
        call, has_crashed = Call(options, steps, out, Path(work)), False

        def note(number, frame):
            call.signal = f"It was stopped by {signal.Signals(number).name}."

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, note)
        try:
            call.run()
        except Exception:
            has_crashed = True
            call.ending = f"This script failed:\n\n```\n{traceback.format_exc()}```"
            for one in call.running:
                one.send(signal.SIGKILL)
            call.finished += call.running
            call.pack()
        call.write_report()
        if call.steps[0].status not in GOOD:
            say(*call.steps[0].details)
        say("", f"The report is {out / 'report.md'}", *call.overview())
    statuses = {step.status for step in call.steps}
    return 1 if has_crashed or statuses & set(BAD) else 0 if statuses <= set(GOOD) else 2


if __name__ == "__main__":
    sys.exit(main())
