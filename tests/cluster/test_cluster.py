"""A run gives the same cases in one piece, in shards, and on Dask."""

import json
import os
import subprocess
from collections import Counter

import pytest
from helpers import COMMAND, opfuzz, write
from hypothesis import given
from hypothesis import strategies as st

from opfuzz._cluster.files import files_to_ship
from opfuzz._core.errors import CaseError
from opfuzz._core.results import Target
from opfuzz._corpus.transfer import PackedCase, unpack
from opfuzz._engine.schedule.plan import _part

KERNELS = """
import hashlib
import os
import signal
from pathlib import Path

from helpers_of_mine import WIDTH

def noted(x):
    with Path(os.environ["NOTES"], "cases").open("a") as notes:
        print(hashlib.sha256(repr((x.tolist(), x.stride())).encode()).hexdigest(), file=notes)
    return x.amax(-1)

def short(x):
    return x[:, :WIDTH].amax(-1)

def ends_a_worker(x):
    # The first to get here takes the file, which names a worker of the test's own cluster.
    try:
        victim = Path(os.environ["NOTES"], "victim").rename(Path(os.environ["NOTES"], "taken"))
        os.kill(int(victim.read_text()), signal.SIGKILL)
    except FileNotFoundError:
        pass
    return short(x)
"""
BASE = """
reference: x.amax(-1)
dtypes: [float32]
dims: {B: 1..2, N: 1..9}
inputs: {x: {shape: [B, N]}}
"""
RUN = ("run", "specs", "--cases", 110, "--seed", 5)


def project(folder):
    write(folder / "code" / "kernels.py", KERNELS)
    write(folder / "code" / "helpers_of_mine.py", "WIDTH = 4")
    write(folder / "code" / "secret.txt", "")
    write(folder / "base.yaml", BASE)
    write(folder / "specs/noted.yaml", "extends: ../base.yaml\nop: ../code/kernels.py:noted")
    write(
        folder / "specs/short.yaml",
        f"extends: {folder}/base.yaml\nop: {folder}/code/kernels.py:short",
    )
    return folder


@pytest.fixture(scope="module")
def notes(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NOTES", str(folder := tmp_path_factory.mktemp("notes")))
        yield folder


def seen(notes):
    cases = Counter((notes / "cases").read_text().split())
    (notes / "cases").unlink()
    return cases


@pytest.fixture(scope="module")
def local(notes, tmp_path_factory):
    ran = opfuzz(project(tmp_path_factory.mktemp("local")), *RUN)
    assert ran.result("noted")["cases"] == 110
    return set(seen(notes))


@pytest.fixture(scope="module")
def shards(notes, local, tmp_path_factory):
    folder = project(tmp_path_factory.mktemp("shards"))
    for index in (1, 2, 3):
        ran = opfuzz(folder, *RUN, "--shard", f"{index}/3", "--corpus", f"{index}/corpus")
        write(folder / f"{index}.json", json.dumps(ran.report))
    return folder, set(seen(notes))


@pytest.fixture(scope="module")
def cluster(notes, tmp_path_factory):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        processes=True,
        local_directory=tmp_path_factory.mktemp("dask"),
    ) as cluster:
        yield cluster


def merge(folder, *arguments):
    command = [*COMMAND, "merge", *arguments, "--json", "all.json"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    return done.returncode, done.stdout + done.stderr


@given(st.integers(1, 40), st.integers(1, 12), st.booleans())
def test_every_part_of_every_unit_falls_to_one_shard(units, count, is_whole):
    parts = [
        [_part(u, units, (i + 1, count), is_whole) for i in range(count)] for u in range(units)
    ]
    for of_unit in (list(filter(None, row)) for row in parts):
        assert of_unit == [(index, len(of_unit)) for index in range(len(of_unit))] != []
    assert is_whole or all(any(column) for column in zip(*parts))


def test_shards_try_the_cases_of_one_run(local, shards):
    assert shards[1] == local


def test_reports_and_corpora_merge(shards):
    folder = shards[0]
    code, shown = merge(folder, "1.json", "2.json", "3.json", "1", "2", "3")
    noted, short = json.loads((folder / "all.json").read_text())["results"]
    assert (code, noted["status"], noted["cases"], short["status"]) == (1, "passed", 110, "failed")
    assert "FAILED short" in shown and short["failures"][0]["case"].startswith("corpus/short/")
    assert opfuzz(folder, "replay", "corpus").statuses == ["failing"]


@pytest.mark.parametrize(
    ("reports", "words"),
    [
        (["1.json", "3.json"], "no report of shard 2 of 3"),
        (["1.json", "1.json", "3.json"], "more than one report of shard 1"),
        (["1.json", "base.yaml"], "base.yaml is not a complete report"),
    ],
)
def test_a_missing_shard_never_reads_as_passed(shards, reports, words):
    code, shown = merge(shards[0], *reports)
    assert code == 2 and words in shown


@pytest.mark.parametrize("text", ["0/2", "3/2", "2", "a/b"])
def test_a_bad_shard_is_an_error(tmp_path, text):
    ran = opfuzz(tmp_path, "run", "tanh", "--shard", text)
    assert ran.code == 2 and "I from 1 to N" in ran.err


def test_a_case_cannot_name_a_place_outside_the_corpus(tmp_path):
    with pytest.raises(CaseError):
        unpack(PackedCase("..", "elsewhere", {"case.json": b""}), tmp_path / "corpus")
    assert not list(tmp_path.iterdir())


def test_only_what_the_specs_need_is_shipped(tmp_path):
    files = files_to_ship([Target(project(tmp_path) / "specs/noted.yaml")], [])
    names = {"noted.yaml", "base.yaml", "kernels.py", "helpers_of_mine.py"}
    assert {path.name for path in files} == names


@pytest.mark.slow
def test_dask_tries_the_same_cases_and_saves_the_failure_locally(cluster, notes, local, tmp_path):
    folder = project(tmp_path)
    write(folder / "code/kernels.py", KERNELS + f"assert not __file__.startswith({str(folder)!r})")
    ran = opfuzz(folder, *RUN, "--scheduler", cluster.scheduler_address)
    assert (ran.code, ran.statuses, ran.report["errors"]) == (1, ["passed", "failed"], [])
    assert set(seen(notes)) == local and ran.result("noted")["cases"] == 110
    case = ran.failure("short")["case"]
    assert f"Replay: opfuzz replay {case} --device cpu\n" in ran.out
    assert opfuzz(project(folder), "replay", case).statuses == ["failing"]


@pytest.mark.slow
def test_a_lost_worker_loses_no_work(cluster, notes, local, tmp_path):
    with cluster.get_client() as client:
        write(notes / "victim", str(min(client.run(os.getpid).values())))
    write(
        project(tmp_path) / "specs/short.yaml",
        "extends: ../base.yaml\nop: ../code/kernels.py:ends_a_worker",
    )
    write(tmp_path / "specs/noted.yaml", "extends: tanh\ndtypes: [float32]")
    ran = opfuzz(
        tmp_path,
        "run",
        "specs",
        "--cases",
        120,
        "--seed",
        5,
        "--scheduler",
        cluster.scheduler_address,
    )
    assert (notes / "taken").exists() and ran.report["errors"] == []
    assert ran.result("noted")["cases"] == 120
    assert (tmp_path / ran.failure("short")["case"] / "case.json").exists()
