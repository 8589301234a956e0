"""Ways to write specs, and to run opfuzz on them in this process or as a command."""

import ast
import json
import math
import subprocess
import sys
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

from opfuzz._config.settings import Judging
from opfuzz._core.case import Case
from opfuzz._core.coverage import Coverage
from opfuzz._core.layouts import lay_out
from opfuzz._generate.build import build_case
from opfuzz._generate.draw import Chunk
from opfuzz._judge.judge import Judge
from opfuzz._judge.script import scripts
from opfuzz._load.load import load_spec
from opfuzz._shrink.shrinker import Shrinker
from opfuzz._shrink.stages import shrink_case

ROOT = Path(__file__).parents[1]
ZOO = ROOT / "benchmarks" / "zoo"
KERNELS = Path(__file__).with_name("kernels.py")
COMMAND = [sys.executable, "-m", "opfuzz"]
ROWS = "dims: {B: 1..8, N: 1..300}\ninputs: {x: {shape: [B, N]}}\n"


def write(path, text):
    """`KERNELS`, `FUNCTIONS` and `SAMPLERS` in the text stand for those files of the tests."""
    for name in ("functions", "samplers"):
        text = text.replace(name.upper(), str(KERNELS.with_name(f"{name}.py")))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).replace("KERNELS", str(KERNELS)))
    return path


def rows_spec(op, reference="x.amax(-1)", more=""):
    return f"op: {op}\nreference: {reference}\n{ROWS}{more}"


def spec_of(text, op=None):
    with tempfile.TemporaryDirectory() as folder:
        return load_spec(write(Path(folder, "spec.yaml"), text), op)


def cases_of(spec, dtype="float32", count=100, seed=0):
    for number in range(-(-count // 100)):
        for recipe in Chunk(spec, dtype, seed, number, min(count, 100)).recipes():
            yield build_case(spec, recipe)


def case_of(dtype="float32", dims=None, upstream=None, **inputs):
    """Lists become tensors of the dtype, and tensors and scalars stay as they are."""

    def operand(value):
        if isinstance(value, list):
            value = torch.tensor(value, dtype=getattr(torch, dtype))
        return lay_out(value, "contiguous") if torch.is_tensor(value) else value

    pulls = {} if upstream is None else {0: operand(upstream)}
    return Case(dtype, dims or {}, {name: operand(v) for name, v in inputs.items()}, pulls)


def judge_of(spec, **judging):
    return Judge(spec_of(spec) if isinstance(spec, str) else spec, Judging("cpu", **judging))


def first_failure(spec, dtype="float32", count=100, **judging):
    """The verdict on the first generated case that fails, or None."""
    judge = judge_of(spec, **judging)
    verdicts = map(judge, cases_of(judge.spec, dtype, count))
    return next((v for v in verdicts if any(not finding.known for finding in v.findings)), None)


def assert_passes(spec, dtype="float32", count=60):
    """No case fails, and most elements are judged. Gives what was covered."""
    judge, coverage = judge_of(spec), Coverage()
    for case in cases_of(judge.spec, dtype, count):
        verdict = judge(case)
        assert verdict.findings == ()
        coverage.add(verdict.coverage)
    assert coverage.unjudged < 0.25 * coverage.elements
    return coverage


def shrunk_failure(spec, dtype="float32"):
    judge = judge_of(spec)
    verdict = first_failure(judge.spec, dtype)

    def test(case):
        again = judge(case, "quick")
        same = [f for f in again.findings if f.identity == verdict.findings[0].identity]
        return (again.case, same[0]) if same else None

    shrinker = Shrinker(judge.spec, verdict.case, verdict.findings[0], test)
    assert shrink_case(shrinker, math.inf)
    return shrinker


def assert_script_tells(text, wrong, right):
    """The script that is exported for the wrong op fails, and passes with the right one."""
    judge = judge_of(f"op: {wrong}{text}")
    verdict = first_failure(judge.spec, judge.spec.dtypes[0])
    script = scripts(judge, verdict.case, verdict.findings[0], Path.cwd())[0]
    with pytest.raises((AssertionError, IndexError)):
        exec(script, {})
    head, written, tail = script.partition(f"return {ast.unparse(ast.parse(wrong))}")
    assert written
    exec(f"{head}return {right}{tail}", {})


def identities(verdict):
    return [finding.identity for finding in verdict.findings] if verdict else []


@dataclass
class Ran:
    code: int
    out: str
    err: str
    report: dict | None

    def result(self, spec, dtype="float32"):
        (found,) = (r for r in self.report["results"] if (r["spec"], r["dtype"]) == (spec, dtype))
        return found

    def failure(self, spec, dtype="float32"):
        (only,) = self.result(spec, dtype)["failures"]
        return only

    @property
    def statuses(self):
        return [result["status"] for result in self.report["results"]]


def opfuzz(folder, *arguments, device="cpu", env=None):
    """Runs the command in a folder, as a user would."""
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.json")
        flags = ["--json", report, *(["--device", device] if device else [])]
        command = [*COMMAND, *map(str, [arguments[0], *flags, *arguments[1:]])]
        done = subprocess.run(
            command, cwd=folder, env=env, capture_output=True, text=True, timeout=400, check=False
        )
        assert "Traceback" not in done.stdout + done.stderr
        document = json.loads(report.read_text()) if report.exists() else None
    return Ran(done.returncode, done.stdout, done.stderr, document)
