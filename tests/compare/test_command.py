"""`opfuzz compare` as a user runs it: the three ways in, mistakes, and many pairs."""

import json
import re
import shlex
import subprocess
import textwrap

import pytest
from cluster.test_cluster import cluster, notes  # noqa: F401
from helpers import COMMAND, opfuzz, write

import opfuzz as library
from opfuzz._compare.pair import infer_pair
from opfuzz._core.pairs import Pair, Scope
from opfuzz._load.pairs import read_pairs
from opfuzz._report.lines import Journal

QUICK = "--seed", 1, "--cases", 40, "--shrink-time", 2, "--workers", 1
PROBLEM = """
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self, features, hidden):
        super().__init__()
        self.linear = nn.Linear(features, hidden)

    def forward(self, x):
        return self.linear(x).sum(1)

def get_inputs():
    return [torch.rand(2**16, 2**16)]

def get_init_inputs():
    return [2**16, 2**16]
"""
SOLUTION = """
import torch
from torch import nn

class ModelNew(nn.Module):
    def __init__(self, features, hidden):
        super().__init__()
        %s
        self.gemm = nn.Linear(features, hidden)
        %s

    def forward(self, x):
        return %s
"""
RIGHT = SOLUTION % ("assert hidden > 1", "", "(x @ self.gemm.weight.T + self.gemm.bias).sum(1)")
WRONG = SOLUTION % ("", "", "(x @ self.gemm.weight.T + self.gemm.bias)[:, :8].sum(1)")
FOLDED = SOLUTION % (
    "",
    "self.folded = self.gemm.weight.detach().sum(0)",
    "x @ self.folded + self.gemm.bias.sum()",
)
DEFINITION = {
    "name": "pooled",
    "axes": {
        **{name: {"type": "var"} for name in ("batch", "len_indptr", "tokens", "rows")},
        "width": {"type": "const", "value": 4},
        "wide": {"type": "expr", "expression": "2 * width"},
    },
    "constraints": ["len_indptr == batch + 1", "tokens == indptr[-1].item()", "rows >= batch"],
    "inputs": {
        "table": {"shape": ["rows", "wide"], "dtype": "bfloat16"},
        "indptr": {"shape": ["len_indptr"], "dtype": "int32"},
        "indices": {"shape": ["tokens"], "dtype": "int32"},
        "scale": {"shape": None, "dtype": "float32"},
    },
    "outputs": {"out": {"shape": ["batch", "wide"], "dtype": "float32"}},
    "reference": textwrap.dedent("""
        import torch
        def run(table, indptr, indices, scale):
            parts = table.float()[indices].split(indptr.diff().tolist())
            return torch.stack([part.sum(0) for part in parts]) * scale
    """),
}
INTO_OUTPUT = """
def run(table, indptr, indices, scale, out):
    for row in range(len(out)):
        if indptr[row + 1] > indptr[row] or %s:
            out[row] = table[indices[indptr[row] : indptr[row + 1]]].float().sum(0) * scale
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"problem": PROBLEM, "right": RIGHT, "wrong": WRONG}.items():
        write(tmp_path / f"{name}.py", text)
    write(tmp_path / "definition.json", json.dumps(DEFINITION))
    return tmp_path


def test_a_kernelbench_solution_fails_and_is_replayed_until_it_is_fixed(folder):
    ran = opfuzz(folder, "compare", "problem.py", "wrong.py", *QUICK, "--shrink-time", 20)
    assert ran.code == 1 and "x [M, features]" in ran.out and "hidden <= 8" in ran.out
    assert ran.report["results"][0]["fails_at"] == "unknown" and "scaled down" in ran.out
    replay = shlex.split(re.search(r"Replay: opfuzz (.*)", ran.out)[1])
    assert opfuzz(folder, *replay).statuses == ["failing"]
    script = opfuzz_only(folder, "show", *replay[1:], "--export", "bug.py")
    assert script.returncode == 0
    assert b"AssertionError" in subprocess.run([COMMAND[0], "bug.py"], capture_output=True).stderr
    write(folder / "wrong.py", RIGHT)
    assert opfuzz(folder, *replay).statuses == ["fixed"]


def opfuzz_only(folder, *arguments):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def test_a_pass_leaves_nothing_but_the_spec_that_was_asked_for(folder):
    assert library.compare("right.py", "problem.py", cases=20, corpus="corpus", device="cpu")
    ran = opfuzz(
        folder, "compare", "problem.py", "right.py", *QUICK, "--write-spec", "specs/a.yaml"
    )
    assert ran.code == 0 and "not judged at the examples' own shapes" in ran.out
    assert "does not support some sizes: assert hidden > 1" in ran.out and "no backward" in ran.out
    assert opfuzz(folder, "run", "specs", *QUICK).statuses == ["passed"]
    assert not (folder / "corpus").exists()


def test_python_reads_the_files_anew_on_each_call(folder):
    def compared(text):
        write(folder / "solution.py", text)
        options = {"cases": 30, "seed": 1, "shrink_time": 0.1, "device": "cpu", "workers": 1}
        return library.compare("solution.py", "problem.py", fail_fast=True, **options)

    assert not compared(WRONG)
    report = compared(FOLDED)
    assert report.passed and "parameters not fuzzed" in str(report)
    assert not compared(FOLDED.replace(".sum(0)", "[:3].sum(0)"))


@pytest.mark.parametrize(("writes_empty_rows", "status"), [(True, "passed"), (False, "failed")])
def test_a_definition_and_a_solution_that_writes_into_its_output(folder, writes_empty_rows, status):
    write(folder / "kernels.py", INTO_OUTPUT % writes_empty_rows)
    ran = opfuzz(folder, "compare", "definition.json", "kernels.py:run", *QUICK)
    assert ran.statuses == [status] and ran.report["results"][0]["dtype"] == "bfloat16"
    assert "indptr [batch + 1] int32 offsets with total tokens" in ran.out
    assert "indices [tokens] int32 in 0..rows - 1" in ran.out and "table [rows, 8]" in ran.out


def test_fixed_shapes_are_judged_at_their_real_size(folder):
    source = """
    import torch
    def get_inputs(): return [torch.rand(2048, 4096)]
    def reference(x): return x.softmax(-1)
    def op(x): return x.detach().softmax(-1) * (torch.arange(len(x)) < 2047)[:, None]
    """
    write(folder / "k.py", source)
    flags = "--cases", 1, "--shrink-time", 0.1, "--fixed-shapes"
    ran = opfuzz(folder, "compare", "k.py:reference", "k.py:op", *QUICK, *flags)
    (result,) = ran.report["results"]
    assert result["fails_at"] == "example" and result["large"]["cases"]
    assert result["failures"][0]["shapes"] == {"x": [2048, 4096]}


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        (("right.py", "problem.py"), "right.py is a solution.*reference comes first"),
        (("k.py:f", "definition.json"), "is a definition.*reference comes first"),
        (("k.py", "right.py"), "k.py has no class Model"),
        (("problem.py", "k.py"), "k.py has no class ModelNew"),
        (("problem.py", "k.py:f"), "reference is a class of module, but the op is a function"),
        (("k.py:f", "k.py:f"), "k.py has no get_inputs.*--inputs"),
        (("k.py:f", "k.py:f", "k.py:bad"), r"reference rejects the example inputs \(x \[2, 3\]\)"),
        (("k.py:f", "k.py:two", "k.py:good"), r"two takes \(x, y\), but the inputs are \(x\)"),
        (("unknown.json", "k.py:f"), "table has the unknown dtype 'unknown'"),
        (("cut.json", "k.py:f"), "cut.json is not JSON"),
        (("missing.py", "right.py"), "there is no file missing.py"),
    ],
)
def test_a_mistake_is_named(folder, pair, message):
    source = """
    import torch
    def f(x): return x @ x
    def two(x, y): return x
    def bad(): return [torch.rand(2, 3)]
    def good(): return [torch.rand(2, 2)]
    """
    write(folder / "k.py", source)
    write(folder / "unknown.json", json.dumps(DEFINITION).replace("bfloat16", "unknown"))
    write(folder / "cut.json", json.dumps(DEFINITION)[:50])
    with pytest.raises(library.OpfuzzError, match=message):
        infer_pair(Pair(*pair), (), folder)


def test_a_mistake_is_one_message_and_exit_2(folder):
    ran = opfuzz(folder, "compare", "problem.py", "right.py", "--write-spec", "wrong.py")
    assert (ran.code, ran.err) == (
        2,
        "error: wrong.py exists, and opfuzz compare did not write it.\n",
    )
    ran = opfuzz(folder, "compare", "right.py", "problem.py")
    assert ran.code == 2 and ran.err == f"error: {ran.report['errors'][0]}\n"
    assert (folder / "wrong.py").read_text() == textwrap.dedent(WRONG)


SOLUTIONS = {
    "right": (RIGHT, "passed"),
    "wrong": (WRONG, "failed"),
    "crashes": (SOLUTION % ("", "", "__import__('os').abort()"), "failed"),
    "hangs": (SOLUTION % ("", "", "__import__('time').sleep(99)"), "failed"),
    "broken": ("import nothing_of_the_kind", "error"),
    "exits": ("import os; os._exit(3)", "error"),
}


def many(folder, *flags, names=SOLUTIONS):
    for name in names:
        if not (folder / "pairs" / name).exists():
            write(folder / "pairs" / name / "problem.py", PROBLEM)
            write(folder / "pairs" / name / "solution.py", SOLUTIONS[name][0])
    quick = "--shrink-time", 0.1, "--timeout", 1, "--fail-fast", "--device", "cpu"
    done = opfuzz_only(folder, "compare", "pairs", *QUICK, *quick, *flags)
    return done, {line["id"]: line for line in map(json.loads, done.stdout.splitlines())}


def test_each_pair_costs_only_itself_and_a_run_resumes(folder):
    done, lines = many(folder, "--json", "out.jsonl", "--workers", 2)
    assert done.returncode == 1
    assert {n: line["status"] for n, line in lines.items()} == {
        n: s for n, (_, s) in SOLUTIONS.items()
    }
    assert "elements wrong" in lines["wrong"]["message"] and len(lines["wrong"]["message"]) < 1200
    assert "nothing_of_the_kind" in lines["broken"]["message"]
    kept = [
        line
        for line in (folder / "out.jsonl").read_text().splitlines()
        if '"id": "exits"' not in line
    ]
    (folder / "out.jsonl").write_text("\n".join([*kept, '{"id": "exits", "sta']))
    write(folder / "pairs/wrong/solution.py", RIGHT)
    done, again = many(folder, "--json", "out.jsonl")
    assert "4 were in out.jsonl already" in done.stderr and again["hangs"] == lines["hangs"]
    assert (again["wrong"]["status"], again["exits"]["status"]) == ("passed", "error")
    assert len((folder / "out.jsonl").read_text().splitlines()) == len(SOLUTIONS)


def test_shards_share_the_pairs(folder):
    assert [*many(folder, "--shard", "2/2", names=["broken", "exits"])[1]] == ["exits"]


@pytest.mark.slow
def test_pairs_on_dask(folder, cluster):  # noqa: F811
    _, lines = many(
        folder, "--scheduler", cluster.scheduler_address, names=["right", "wrong", "exits"]
    )
    assert {name: line["status"] for name, line in lines.items()} == {
        n: SOLUTIONS[n][1] for n in lines
    }
    assert opfuzz(folder, *shlex.split(lines["wrong"]["replay"])[1:]).statuses == ["failing"]


def test_a_list_of_pairs_as_people_save_it(folder):
    line = {"reference": "r.py:f", "op": "torch.relu", "contiguous": True}
    path = write(folder / "in/pairs.jsonl", "")
    path.write_bytes(f"\ufeff{json.dumps(line)}\r\n\r\n".encode())
    expected = Pair(str(folder / "in/r.py:f"), "torch.relu", None, Scope(is_contiguous=True))
    assert read_pairs(path, None, Scope()) == {"1": expected}
    for text, message in [
        ('{"refrence": "a"}', "pairs.jsonl:1: unknown key 'refrence'. Did you mean 'reference'"),
        ('{"op": "a"}', "'reference' in this line is missing"),
        ("[1,", "is not JSON"),
        ('{"id": 1, "op": "a", "reference": "b"}\n' * 2, "2 pairs have the id '1'"),
    ]:
        with pytest.raises(library.OpfuzzError, match=message):
            read_pairs(write(path, text), None, Scope())


def test_another_file_is_not_taken_for_results(folder):
    with pytest.raises(library.OpfuzzError, match="not the result of a bulk run"):
        Journal(folder / "definition.json", {})
    assert json.loads((folder / "definition.json").read_text()) == DEFINITION


def test_a_trace_of_flashinfer_has_no_run_and_names_its_inputs_loosely(folder):
    trace = {
        "axes": {
            "n": {"type": "const"},
            "half": {"type": "var"},
            "d": {"type": "const", "value": 8},
        },
        "constraints": ["d == 2 * half"],
        "inputs": {
            "hidden": {"shape": ["n", "d"], "dtype": "float32"},
            "bias": {"shape": ["half"], "dtype": "float32"},
            "flag": {"shape": None, "dtype": "unknown", "optional": True},
        },
        "outputs": {"out": {"shape": ["n", "half"], "dtype": "float32"}},
        "reference": "def _gate(input, d, bias):\n    return input[:, : d // 2] + bias",
    }
    write(folder / "trace.json", json.dumps(trace))
    inputs = infer_pair(Pair("trace.json", "trace.json:run"), (), folder).keys["inputs"]
    assert [inputs["hidden"]["shape"], inputs["bias"]["shape"], inputs["flag"]] == [
        ["n", 8],
        [4],
        None,
    ]
