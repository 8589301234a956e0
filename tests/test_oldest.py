"""opfuzz works when it is installed with the oldest versions that pyproject.toml allows.

torch is several GB, so the new environment borrows the running one's, unless OPFUZZ_OLDEST_TORCH
is set.
"""

import importlib.metadata
import json
import os
import shlex
import subprocess
import sys
import tomllib
from xml.etree import ElementTree

import pytest
from helpers import ROOT, rows_spec, write
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from opfuzz._cli import app

pytestmark = pytest.mark.slow

SAMPLER = """
op: p.double().multinomial(50, True)
dims: {N: 2..4}
inputs: {p: {shape: [1, N], values: weights, range: 0..1}}
checks: {sample: {weights: p, replacement: true}}
"""
ON_DASK = """
import subprocess, sys, distributed
with distributed.LocalCluster(
    n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
) as cluster:
    code = subprocess.call([*sys.argv[1:], "--scheduler", cluster.scheduler_address])
sys.exit(code)
"""


def oldest_versions():
    document = tomllib.loads((ROOT / "pyproject.toml").read_text())
    project, versions = document["project"], {}
    lines = project["dependencies"] + project["optional-dependencies"]["dask"]
    for requirement in map(Requirement, lines + document["build-system"]["requires"]):
        (least,) = (bound for bound in requirement.specifier if bound.operator == ">=")
        versions[requirement.name] = least.version
    return versions


def needed_by(name, found, extras=()):
    """Adds an installed package to `found`, and all that it needs."""
    package = found[canonicalize_name(name)] = importlib.metadata.distribution(name)
    for need in map(Requirement, package.requires or ()):
        if not need.marker or any(need.marker.evaluate({"extra": e}) for e in ("", *extras)):
            needed_by(need.name, found, need.extras)
    return found


def borrow_torch(site, pinned):
    for name, package in needed_by("torch", {}).items():
        tops = {file.parts[0] for file in package.files} - {"..", "__pycache__"}
        for top in tops if name not in pinned else ():
            if not (site / top).exists():
                (site / top).symlink_to(package.locate_file(top))


def test_the_oldest_versions_work(tmp_path):
    venv, versions = tmp_path / "venv", oldest_versions()
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "PYTEST"))}
    environment |= {"PATH": f"{venv / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    environment |= {"CUDA_VISIBLE_DEVICES": ""}

    def run(*command, code=0):
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=1800
        )
        assert done.returncode == code and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done.stdout

    run(sys.executable, "-m", "venv", "--without-pip", venv)
    if not os.environ.get("OPFUZZ_OLDEST_TORCH"):
        del versions["torch"]
        borrow_torch(next(venv.glob("lib/*/site-packages")), versions)
    pip = sys.executable, "-m", "pip", "--python", venv / "bin/python"
    run(*pip, "install", "--no-compile", *(f"{name}=={v}" for name, v in versions.items()))
    run(*pip, "install", "--no-compile", "--no-build-isolation", ROOT)
    installed = json.loads(run(*pip, "list", "--format=json"))
    installed = {canonicalize_name(entry["name"]): entry["version"] for entry in installed}
    for name, version in versions.items():
        assert Version(installed[name].partition("+")[0]) == Version(version)

    names = [command.name for command in app.registered_commands]
    assert set(names) <= set(run("opfuzz", "--help").split())
    for name in names:
        assert f"Usage: opfuzz {name} " in run("opfuzz", name, "--help")
    assert "softmax" in run("opfuzz", "list")
    # Such mistakes are for typer to word.
    run("opfuzz", "merge", code=2)
    run("opfuzz", "run", "--cases", "many", code=2)

    write(tmp_path / "specs/short.yaml", rows_spec("x[:, :40].amax(-1)"))
    write(tmp_path / "specs/sampler.yaml", SAMPLER)
    options = {"dtype": "float32", "cases": "20", "seed": "1", "workers": "1"}
    flags = [f"--{name}={value}" for name, value in options.items()]
    outputs = "--json=r.json", "--junit=r.xml", "--html=r.html"
    out = run("opfuzz", "run", "specs", "relu", *flags, *outputs, code=1)
    results = json.loads((tmp_path / "r.json").read_text())["results"]
    statuses = {result["spec"]: result["status"] for result in results}
    assert statuses == {"short": "failed", "sampler": "passed", "relu": "passed"}
    assert ElementTree.parse(tmp_path / "r.xml").getroot().get("failures") == "1"
    assert "Passes when N &lt;= 40." in (tmp_path / "r.html").read_text()
    replay = shlex.split(out.partition("Replay: ")[2].splitlines()[0])
    assert run(*replay, code=1).startswith("failing")

    write(tmp_path / "specs/short.yaml", rows_spec("x.amax(-1)"))
    twins = [f"--opfuzz-{name}={options[name]}" for name in ("dtype", "cases", "seed")]
    assert " 2 passed" in run("pytest", "--opfuzz", "specs/short.yaml", "-n", "1", *twins)
    assert "1 passed" in run("python", "-c", ON_DASK, "opfuzz", "run", "specs/short.yaml", *flags)
