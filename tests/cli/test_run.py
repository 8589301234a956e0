"""`opfuzz run`, as a command. One run serves many tests, as each start imports torch."""

import json
import os
import pty
import re
import shlex
import subprocess

import pytest
import torch
from helpers import COMMAND, KERNELS, ROWS, opfuzz, rows_spec, write

FLOAT32 = ("--dtype", "fp32", "--seed", 1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    for name, text in {
        "good": rows_spec("KERNELS:reports_threads"),
        "short": rows_spec("KERNELS:reads_40_columns"),
        "two": rows_spec("KERNELS:two_faults"),
        "strides": rows_spec("KERNELS:ignores_strides"),
        "stateful": rows_spec("KERNELS:remembers_strides"),
        "known": rows_spec("x.abs()", "x", "known: [{reason: sign, check: reference}]")
        + "\nchecks: {gradient: false}",
        "half_only": rows_spec("x", "x", "dtypes: [half]"),
        "no_checks": f"op: x\n{ROWS}checks: {{reference: off, gradient: off, memory: off}}",
        "overflows": "op: x * x / x\ninputs: {x: {shape: [3], range: 1e25..1e30}}\n"
        "checks: {gradient: false}",
        "no_backward": rows_spec("x.detach()", "x"),
        "few_cases": "op: x + k\nlayout: contiguous\ninputs:\n"
        "  x: {shape: [], range: 1..1}\n  k: 1..2",
        "typo": "op: x\ninptus: {}",
    }.items():
        write(folder / "specs" / f"{name}.yaml", text)
    return folder


@pytest.fixture(scope="module")
def ran(folder):
    return opfuzz(folder, "run", "specs/", "--workers", 8, "--cases", 110, *FLOAT32)


def test_each_spec_gets_its_own_status(ran):
    assert ran.code == 1
    assert {result["spec"]: result["status"] for result in ran.report["results"]} == {
        **dict.fromkeys(["good", "no_backward", "few_cases"], "passed"),
        **dict.fromkeys(["short", "two", "strides", "stateful"], "failed"),
        **dict.fromkeys(["no_checks", "overflows"], "inconclusive"),
        "known": "known",
        "half_only": "skipped",
        "typo": "error",
    }


def test_the_summary_has_every_status_the_device_and_the_seed(ran):
    counts, where, action, *_ = ran.out.split("\n\n")[-1].splitlines()
    assert action == "Needs action:"
    assert counts.startswith("4 failed, 1 error, 2 inconclusive, 1 skipped, 1 known, 3 passed: ")
    assert re.fullmatch(r"Tested on cpu \(.*\), torch \S+, with --seed 1", where)
    assert (ran.report["format"], ran.report["device"], ran.report["seed"]) == (1, "cpu", 1)
    assert "no_backward (float32): gradient not run: no output requires grad." in ran.out
    assert (
        ran.err
        == "error: specs/typo.yaml:2: inptus: unknown key 'inptus'. Did you mean 'inputs'?\n"
    )
    assert "\x1b" not in ran.out


def test_cases_are_distinct(ran):
    assert ran.result("good")["cases"] == 110
    # Two values of k, at three storage offsets.
    assert ran.result("few_cases")["cases"] == 6


def test_a_failure_is_shrunk_saved_and_shown(ran, folder):
    failure = ran.failure("short")
    assert (failure["check"], failure["shapes"]) == ("reference", {"x": [1, 41]})
    block = ran.out[ran.out.index("FAILED short") :].split("\n\n")[0]
    block = re.sub(r"from \[.*\]", "from [B, N]", re.sub("  Also wrong.*\n", "", block))
    assert block.splitlines() == [
        "FAILED short  float32  cpu  reference  wrong",
        "  x  [1, 41] contiguous  [[0.0 x40, 1.0]]      shrunk from [B, N]",
        "  1 of 1 elements wrong. Worst: out[0] = 0.0, expected 1.0, allowed error 2.4e-07",
        "  Passes when N <= 40.",
        f"  Replay: opfuzz replay {failure['case']} --device cpu",
    ]
    saved = json.loads((folder / failure["case"] / "case.json").read_text())
    assert saved["preview"] == {"x": "[1, 41] contiguous  [[0.0 x40, 1.0]]"}
    assert saved["environment"]["torch"] == torch.__version__


def test_distinct_failures_are_each_reported_once(ran):
    found = {f["check"]: f["shapes"]["x"] for f in ran.result("two")["failures"]}
    assert found == {"exception": [5, 1], "reference": [1, 41]}
    assert len(ran.result("two")["failures"]) == 2
    assert "Passes with x contiguous" in ran.failure("strides")["notes"][-1]


def test_every_saved_case_fails_in_a_fresh_process(ran, folder):
    assert "keeps state" in ran.failure("stateful")["notes"][-1]
    replayed = opfuzz(folder, "replay", "corpus")
    assert (replayed.code, replayed.statuses) == (1, ["failing"] * 5)


def test_a_later_run_tries_saved_cases_first_and_saves_nothing_twice(ran, folder):
    again = opfuzz(folder, "run", "specs/short.yaml", "--cases", 1, *FLOAT32)
    assert again.failure("short")["case"] == ran.failure("short")["case"]
    assert len(list((folder / "corpus" / "short").iterdir())) == 1


def test_a_seed_gives_the_same_cases_with_any_number_of_workers(ran, folder, tmp_path):
    specs = [folder / "specs" / f"{name}.yaml" for name in ("good", "short")]
    alone = opfuzz(tmp_path, "run", *specs, "--workers", 1, "--cases", 110, *FLOAT32)
    assert alone.result("good")["elements"] == ran.result("good")["elements"]
    assert alone.failure("short")["case"] == ran.failure("short")["case"]


def test_fail_fast_stops_at_one_failure_and_passes_nothing_unfinished(folder, tmp_path):
    specs = [folder / "specs" / f"{name}.yaml" for name in ("two", "good")]
    ran = opfuzz(tmp_path, "run", *specs, "--fail-fast", "--time", 300, "--seed", 1)
    assert ran.code == 1 and ran.statuses.count("failed") == 1 and "passed" not in ran.statuses
    assert len(list(tmp_path.glob("corpus/*/*"))) == 1


@pytest.mark.slow
def test_a_bundled_name_with_another_op_for_a_time(tmp_path):
    ran = opfuzz(tmp_path, "run", "tanh", "--op", "x.double().tanh().to(x.dtype)", "--time", 4)
    assert (ran.code, ran.statuses) == (0, ["passed"] * 3)
    assert list(tmp_path.iterdir()) == []


def test_nothing_judged_is_exit_2_and_fail_on_makes_it_1(folder, tmp_path):
    spec = folder / "specs" / "half_only.yaml"
    assert opfuzz(tmp_path, "run", spec, *FLOAT32).code == 2
    assert opfuzz(tmp_path, "run", spec, *FLOAT32, "--fail-on", "skipped").code == 1


@pytest.mark.slow
def test_fail_on_known_shrinks_and_saves_it(folder, tmp_path):
    ran = opfuzz(tmp_path, "run", folder / "specs" / "known.yaml", *FLOAT32, "--fail-on", "known")
    assert ran.code == 1 and ran.failure("known")["shapes"] == {"x": [1, 1]}


@pytest.mark.slow
def test_a_failure_is_printed_in_full_though_it_cannot_be_saved(folder, tmp_path):
    (tmp_path / "corpus").write_text("a file")
    ran = opfuzz(tmp_path, "run", folder / "specs" / "short.yaml", "--cases", 30, *FLOAT32)
    assert ran.code == 1 and ran.failure("short")["case"] is None
    assert "[[0.0 x40, 1.0]]" in ran.out and "Not saved: corpus cannot be written" in ran.out


def test_mistakes_that_show_only_when_code_runs_get_one_message_each(tmp_path):
    write(tmp_path / "dies.py", "import os\nos.abort()")
    write(tmp_path / "a.yaml", rows_spec("missing.py:f"))
    write(tmp_path / "b.yaml", rows_spec("x", "x[:, 700]"))
    write(tmp_path / "c.yaml", rows_spec("dies.py:f"))
    write(tmp_path / "d.yaml", rows_spec("x", "os.abort()"))
    ran = opfuzz(tmp_path, "run", ".", "--seed", 1)
    assert ran.code == 2 and set(ran.statuses) == {"error"}
    places = [line.split(": ")[1:3] for line in ran.err.splitlines()]
    assert places == [
        ["a.yaml:1", "op"],
        ["b.yaml:2", "reference"],
        ["c.yaml:1", "op"],
        ["d.yaml:2", "reference"],
    ]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("softmx", "Did you mean 'softmax'?"),
        ("softmax --dtype flaot16", "Did you mean 'float16'?"),
        ("softmax --workers 0", "--workers"),
        ("softmax --timeout nan", "--timeout"),
        ("softmax --cases 5 --time 5", "not both"),
        ("softmax --fail-on inconclusiv", "Did you mean 'inconclusive'?"),
        ("softmax --op kernels.py", "kernels.py:my_kernel"),
        ("softmax --device cuda:99", "--device cuda:99"),
    ],
)
def test_bad_flags(tmp_path, arguments, words):
    ran = opfuzz(tmp_path, "run", *arguments.split())
    assert ran.code == 2 and words in ran.err


def test_a_terminal_gets_live_progress_and_the_op_cannot_send_it_codes(tmp_path):
    write(tmp_path / "k.py", "def f(x):\n    raise ValueError('[bold]\\x1b]0;title\\x07')")
    write(tmp_path / "s.yaml", rows_spec("k.py:f"))
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "CI": ""}
    command = [*COMMAND, "run", "s.yaml", "--dtype", "half"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=theirs, env=environment) as process:
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError):
            while True:
                shown += os.read(ours, 4096)
    os.close(ours)
    assert process.returncode == 1
    assert b"%" in shown and b"\x1b[2K" in shown
    assert b"[bold]\\x1b]0;title\\x07" in shown and b"\x1b]0;" not in shown


@pytest.mark.slow
def test_the_printed_replay_command_works_as_pasted(tmp_path):
    write(tmp_path / "my specs" / "max.yaml", rows_spec("x.amax(-1)"))
    op = f"{KERNELS}:reads_40_columns(x)"
    ran = opfuzz(tmp_path, "run", "my specs", "--op", op, "--fail-fast", *FLOAT32)
    command = shlex.split(re.search("Replay: opfuzz (.*)", ran.out)[1])
    assert opfuzz(tmp_path, *command).statuses == ["failing"]
