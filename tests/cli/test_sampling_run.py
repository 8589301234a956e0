"""Random ops from the command line: what a pass rules out, and what a replay may conclude."""

import json
import re

import pytest
from checks.test_samplers import WEIGHTS
from helpers import KERNELS, opfuzz, write

SMALL = WEIGHTS.replace("1..64", "1..4") + "dtypes: [float32]\n"
RIGHT = f"{KERNELS.with_name('samplers.py')}:by_cdf"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samplers")
    for name, text in {
        "right": SMALL % "SAMPLERS:by_cdf",
        "rate": SMALL.replace("weights: p", "weights: p, rate: 1e-9") % "SAMPLERS:by_cdf",
        "often": SMALL % "SAMPLERS:rarely_picks_the_first(p, 'numpy')",
        "aimed": SMALL % "SAMPLERS:searches_to_the_left",
    }.items():
        write(folder / "specs" / f"{name}.yaml", text.replace("1..12", "1..4"))
    return folder


@pytest.fixture(scope="module")
def ran(folder):
    return opfuzz(folder, "run", "specs", "--cases", 12, "--seed", 1, "--shrink-time", 5)


def moved(ran, folder, name, tmp_path, **failure):
    """The saved case, as if another torch had found it, where the streams differ."""
    (source, *_) = (f["case"] for f in ran.result(name)["failures"] if f["kind"] == "masked")
    document = json.loads((folder / source / "case.json").read_text())
    document["environment"]["torch"] = "2.0.0"
    document["failure"] |= failure
    document["case"] |= {"rng_state": {}, "draws": 0}
    write(tmp_path / "case" / "case.json", json.dumps(document))
    (tmp_path / "case/tensors.safetensors").write_bytes(
        (folder / source / "tensors.safetensors").read_bytes()
    )
    return "replay", tmp_path / "case"


def test_a_pass_says_what_it_rules_out(ran):
    sampling = ran.result("right")["sampling"]
    assert sampling["rate_below"] == pytest.approx(4.605 / sampling["draws"], rel=0.02)
    assert re.search(
        r"passed +right .* 0 bad in [\d,]+ draws .*: below \S+ per draw at 99%", ran.out
    )
    assert ran.result("often")["sampling"]["rate_below"] is None


def test_a_rate_that_the_budget_did_not_reach_is_inconclusive(ran):
    result = ran.result("rate")
    assert result["status"] == "inconclusive" and "--draws 4605170184" in result["reason"]


@pytest.mark.slow
def test_the_budget_can_be_given_in_draws(folder):
    ran = opfuzz(folder, "run", "specs/right.yaml", "--draws", "6e4", "--seed", 1)
    assert ran.result("right")["sampling"]["draws"] >= 60_000 and ran.code == 0


def test_rare_failures_replay_every_time(ran, folder):
    assert not any(f["flaky"] for result in ran.report["results"] for f in result["failures"])
    assert set(opfuzz(folder, "replay", "corpus").statuses) == {"failing"}


@pytest.mark.parametrize("name", ["often", "aimed"])
@pytest.mark.slow
def test_on_another_stream_replay_draws_until_it_knows(ran, folder, tmp_path, name):
    replay = moved(ran, folder, name, tmp_path)
    assert opfuzz(folder, *replay).statuses == ["failing"]
    assert opfuzz(folder, *replay, "--op", RIGHT).statuses == ["fixed"]


def test_a_rate_that_redrawing_cannot_reach_is_not_called_fixed(ran, folder, tmp_path):
    again = opfuzz(folder, *moved(ran, folder, "often", tmp_path, rate=1e-12), "--op", RIGHT)
    assert again.statuses == ["inconclusive"] and "could not rule out" in again.out
