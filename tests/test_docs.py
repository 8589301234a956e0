"""The docs' commands, specs and code work, and their links lead somewhere."""

import doctest
import inspect
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import helpers
import pytest
import typer
import yaml
from helpers import ROOT, first_failure, shrunk_failure, write

import opfuzz
from opfuzz._cli import app
from opfuzz._config.project import read_config
from opfuzz._load.load import load_spec

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "examples/README.md"]
# What a fragment of a spec may speak of.
WHOLE = {
    "op": "torch.clone",
    "dims": dict.fromkeys(("B", "N", "S", "V"), "1..4"),
    "inputs": {
        **{name: {"shape": ["B", "N"]} for name in ("x", "logits", "indices", "p", "probs")},
        "k": "1..N",
    },
}


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [(language, text) for language, text in found if language in languages]


@pytest.mark.slow
def test_the_tutorial(tmp_path):
    paths = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": paths, "CUDA_VISIBLE_DEVICES": ""}
    environment["PYTHONDONTWRITEBYTECODE"] = "1"
    steps = blocks(ROOT / "docs/tutorial.md", "python", "yaml", "sh", "text", "diff")
    for language, text in steps:
        if language == "sh":
            script = ["bash", "-ec", f"exec 2>&1\n{text}"]
            done = subprocess.run(script, cwd=tmp_path, env=environment, capture_output=True)
        elif language == "text":
            for line in text.splitlines():
                assert line in done.stdout.decode()
            assert done.returncode == bool(re.search("FAILED|Error", text))
        elif language == "diff":
            old, new = (line[1:] for line in text.splitlines())
            kernels = tmp_path / "kernels.py"
            kernels.write_text(kernels.read_text().replace(old, new))
        else:
            write(tmp_path / text.partition("\n")[0].removeprefix("# "), text)
    assert (tmp_path / "report.html").exists()


def test_the_python_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for _, text in blocks(ROOT / "docs/python.md", "python"):
        exec(text, names)
    tests = [function for name, function in names.items() if name.startswith("test_")]
    assert len(tests) == 2
    for function in tests:
        function()


def test_the_compare_page():
    ((_, text),) = blocks(ROOT / "docs/compare.md", "python")
    names = {"__name__": "__main__"}
    exec(text, names)
    assert names["report"].results[0].cases == 50


def test_the_readmes_comparison_finds_the_row_of_41(tmp_path):
    ((_, reference),) = blocks(ROOT / "README.md", "python")
    (command,) = (text for _, text in blocks(ROOT / "README.md", "sh") if "compare" in text)
    write(tmp_path / "ref.py", reference)
    write(tmp_path / "kernels.py", "def row_max(x):\n    return x[:, :40].amax(-1)")
    ran = helpers.opfuzz(tmp_path, *command.split()[1:], "--seed", 1, "--fail-fast")
    (result,) = ran.report["results"]
    assert (result["fails_at"], result["failures"][0]["shapes"]) == ("elsewhere", {"x": [1, 41]})


def test_the_worked_examples_of_rounding():
    results = doctest.testfile(str(ROOT / "docs/rounding.md"), module_relative=False)
    assert results.attempted and not results.failed


def test_the_python_page_names_every_option():
    page = (ROOT / "docs/python.md").read_text()
    names = inspect.signature(opfuzz.fuzz).parameters
    assert [name for name in names if f"`{name}`" not in page] == []


def test_the_readmes_spec_gives_the_readmes_failure(tmp_path):
    (_, spec), (_, shown) = blocks(ROOT / "README.md", "yaml", "")
    write(tmp_path / "kernels.py", "def row_max(x):\n    return x[:, :40].amax(-1)")
    loaded = load_spec(write(tmp_path / "specs/row_max.yaml", spec))
    assert first_failure(loaded) and shrunk_failure(loaded).finding.message in shown


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_commands_specs_settings_and_links(page, tmp_path, pytestconfig):
    text = page.read_text()
    lines = [line for _, block in blocks(page, "sh") for line in block.splitlines()]
    lines += re.findall(r"(?<!## )`((?:opfuzz [a-z]+|pytest) [^`]+)`", text)
    for words in (shlex.split(line, comments=True) for line in lines):
        if "opfuzz" in words:
            name, *arguments = words[words.index("opfuzz") + 1 :]
            command = typer.main.get_command(app).commands[name]
            flags = {flag for option in command.params for flag in option.opts}
            assert {word for word in arguments if word.startswith("--")} <= flags, words
        for flag in (word for word in words if word.startswith("--opfuzz")):
            pytestconfig.getoption(flag)
    for _, block in blocks(page, "toml"):
        write(tmp_path / "pyproject.toml", block)
        assert len(read_config(tmp_path)) >= len(tomllib.loads(block)["tool"]["opfuzz"])
    for _, block in blocks(page, "yaml"):
        if isinstance(keys := yaml.safe_load(block), dict):
            is_whole = "extends" in keys or {"op", "inputs"} <= keys.keys()
            rest = {key: value for key, value in WHOLE.items() if not is_whole and key not in keys}
            load_spec(write(tmp_path / "spec.yaml", block + (yaml.dump(rest) if rest else "")))
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w\- ]", "", t).lower().replace(" ", "-") for t in titles]
