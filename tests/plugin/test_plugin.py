"""The pytest plugin, and the settings in pyproject.toml."""

import json
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from helpers import ROOT, rows_spec, write

from opfuzz._config.project import read_config
from opfuzz._core.errors import OpfuzzError

ONE_DTYPE = "dtypes: [float32]\n"


def run_pytest(folder, *arguments):
    # Hypothesis's own plugin takes a second to import.
    command = [sys.executable, "-m", "pytest", "-p", "no:hypothesispytest", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def collected(folder, *arguments):
    lines = run_pytest(folder, "--collect-only", "-q", *arguments).stdout.splitlines()
    return {line for line in lines if "::" in line}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    write(folder / "specs/right.yaml", rows_spec("KERNELS:row_max"))
    write(folder / "specs/wrong.yaml", rows_spec("KERNELS:reads_40_columns", more=ONE_DTYPE))
    write(folder / "specs/crash.yaml", rows_spec("KERNELS:aborts", more=ONE_DTYPE))
    known = ONE_DTYPE + "known: [{check: reference, reason: off by one}]"
    write(folder / "specs/known.yaml", rows_spec("x.amax(-1) + 1", more=known))
    idle = ONE_DTYPE + "checks: {reference: false, gradient: false, memory: false}"
    write(folder / "specs/idle.yaml", rows_spec("x.amax(-1)", more=idle))
    write(folder / "specs/typo.yaml", "opp: x")
    write(folder / "mkdocs.yml", "site_name: not a spec")
    write(
        folder / "test_own.py", "import sys\ndef test_own():\n    assert 'torch' not in sys.modules"
    )
    settings = 'cases = 20\nseed = 3\ndevice = "cpu"\nshrink-time = 5'
    write(folder / "pyproject.toml", f"[tool.opfuzz]\n{settings}")
    flags = ["--junitxml", "out.xml", "--opfuzz-json", "out.json", "--opfuzz-html", "out.html"]
    return folder, run_pytest(folder, "--opfuzz", "-n", "2", *flags)


def test_verdicts_are_the_command_lines(project):
    folder, ran = project
    outcomes = {
        f"{case.get('classname')} {case.get('name')}": [(c.tag, c.get("type")) for c in case]
        for case in ElementTree.parse(folder / "out.xml").iter("testcase")
    }
    assert outcomes == {
        **{f"specs.right.yaml {dtype}": [] for dtype in ("float32", "float16", "bfloat16")},
        "specs.wrong.yaml float32": [("failure", None)],
        "specs.crash.yaml float32": [("failure", None)],
        "specs.typo.yaml spec": [("failure", None)],
        "specs.known.yaml float32": [("skipped", "pytest.xfail")],
        "specs.idle.yaml float32": [("skipped", "pytest.skip")],
        "test_own test_own": [],
    }
    assert ran.returncode == 1
    assert "FAILED wrong  float32  cpu  reference  wrong\n  x  [1, 41] contiguous" in ran.stdout
    assert "Replay: opfuzz replay corpus/wrong/reference-" in ran.stdout
    assert "unknown key 'opp'" in ran.stdout and "with --opfuzz-seed 3" in ran.stdout


def test_the_workers_results_make_one_report(project):
    folder, _ = project
    results = json.loads((folder / "out.json").read_text())["results"]
    assert [r["cases"] for r in results if r["spec"] == "right"] == [20, 20, 20]
    assert (
        "2 failed, 1 error, 1 inconclusive, 1 known, 3 passed" in (folder / "out.html").read_text()
    )


def test_each_saved_case_is_one_item(project):
    folder, _ = project
    (case,) = (folder / "corpus/wrong").iterdir()
    wanted = {"specs/wrong.yaml::float32", f"specs/wrong.yaml::{case.name}"}
    shutil.copytree(folder / "corpus", folder / "backup")
    listed = run_pytest(
        folder, "--opfuzz", "--collect-only", "-q", "-k", "wrong and float32"
    ).stdout
    assert {line for line in listed.splitlines() if "::" in line} == wanted
    assert "2/11 tests collected (9 deselected)" in listed
    ran = run_pytest(folder, "--opfuzz", "corpus/wrong", "--opfuzz-op", "x.amax(-1)")
    assert "1 passed" in ran.stdout


def test_a_case_of_a_spec_outside_the_usual_folder_comes_with_its_spec(project, tmp_path):
    shutil.copytree(project[0] / "corpus/wrong", tmp_path / "corpus/wrong")
    (record,) = tmp_path.rglob("case.json")
    record.write_text(record.read_text().replace("specs/wrong.yaml", "ops/wrong.yaml"))
    write(tmp_path / "ops/wrong.yaml", rows_spec("x.amax(-1)", more=ONE_DTYPE))
    wanted = {"ops/wrong.yaml::float32", f"ops/wrong.yaml::{record.parent.name}"}
    assert collected(tmp_path, "--opfuzz") == wanted


def test_a_run_that_judged_nothing_does_not_pass(project):
    ran = run_pytest(project[0], "--opfuzz", "specs/known.yaml", "--opfuzz-dtype", "float64")
    assert ran.returncode == 5 and "Nothing was judged" in ran.stdout


def test_without_the_flag_nothing_is_collected_and_torch_is_not_imported(project):
    assert "collected 1 item\n" in (ran := run_pytest(project[0])).stdout and not ran.returncode


def test_the_setting_collects_specs_beside_testpaths(tmp_path):
    write(tmp_path / "tests/test_own.py", "def test_own(): pass")
    write(tmp_path / "ops/max.yaml", rows_spec("x.amax(-1)"))
    own = 'pytest = true\nspecs = ["ops", "softmax"]\ndtype = ["float16"]'
    usual = 'testpaths = ["tests"]'
    write(tmp_path / "pyproject.toml", f"[tool.pytest.ini_options]\n{usual}\n[tool.opfuzz]\n{own}")
    names = {name.rpartition("/")[2] for name in collected(tmp_path)}
    assert names == {"test_own.py::test_own", "max.yaml::float16", "softmax.yaml::float16"}
    assert "--opfuzz-cases: 0 is not between" in run_pytest(tmp_path, "--opfuzz-cases=0").stderr


def test_the_command_line_reads_the_settings_and_prunes_fixed_cases(project, tmp_path):
    folder = shutil.copytree(project[0], tmp_path / "copy")
    (case,), (crash,) = (list((folder / "corpus" / name).iterdir()) for name in ("wrong", "crash"))
    write(folder / "specs/wrong.yaml", rows_spec("KERNELS:row_max"))
    write(case / "notes.txt", "mine")

    def opfuzz(*arguments):
        command = [sys.executable, "-m", "opfuzz", *arguments]
        return subprocess.run(command, cwd=folder / "specs", capture_output=True, text=True).stdout

    assert "1 passed: 20 cases" in opfuzz("run", "wrong.yaml", "--dtype", "float32")
    assert "1 failing, 1 fixed" in opfuzz("replay", "--prune")
    assert [file.name for file in case.iterdir()] == ["notes.txt"]
    assert (crash / "case.json").exists()


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ("casez = 3", "casez is not an option. Did you mean 'cases'"),
        ('cases = "many"', "cases must be a whole number"),
        ("cases = 3\ntime = 4", "give cases or time"),
        ('fail-on = ["knwn"]', "unknown status 'knwn'"),
        ("cases =", "not valid TOML"),
    ],
)
def test_a_mistake_in_the_settings_is_named(tmp_path, table, said):
    write(tmp_path / "pyproject.toml", f"[tool.opfuzz]\n{table}")
    with pytest.raises(OpfuzzError, match=f"pyproject.toml.*{said}"):
        read_config(tmp_path)


def test_this_project_has_no_settings():
    """They would change what the other tests and the benchmarks run."""
    assert read_config(ROOT) == {}
