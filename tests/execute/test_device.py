"""The whole pipeline on a second device, which is simulated."""

import os

import pytest
from helpers import KERNELS, ROWS, opfuzz, rows_spec, write

SIM = KERNELS.with_name("sim")
OPS = SIM / "sim_ops.py"
FLAGS = ("--dtype", "float32", "--seed", 1, "--workers", 2, "--shrink-time", 200)
SPECS = {
    **{
        name: rows_spec(f"{OPS}:{name}")
        for name in ("row_max", "assumes_offset_0", "fails_late", "asserts", "asserts_in_backward")
    },
    "leaks": rows_spec(f"{OPS}:leaks"),
    "gradient": rows_spec("KERNELS:IgnoresUpstream", "3 * x"),
    "past_the_end": rows_spec("KERNELS:writes_past_the_end"),
    "on_the_host": rows_spec("x.amax(-1).cpu()", more="checks: {gradient: false}"),
    "no_reference": f"op: {OPS}:row_max\n{ROWS}",
    "raw_pointers": f"op: {OPS}:launches_on_any_pointer\n{ROWS}",
    "moves_itself": f"op: x.to('sim').amax(-1)\n{ROWS}",
    "sampler": """
        op: (torch.rand_like(p[:, 0]) < 0.1).long()
        inputs: {p: {shape: [1, 1], values: weights}}
        checks: {sample: {weights: p, planting: false}}
    """,
    "softmax": "extends: softmax",
    "cross_entropy": "extends: cross_entropy",
}


def on_sim(folder, *arguments, **variables):
    paths = os.pathsep.join([str(SIM), *filter(None, [os.environ.get("PYTHONPATH")])])
    return opfuzz(
        folder, *arguments, device="sim", env=os.environ | variables | {"PYTHONPATH": paths}
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("device")
    for name, text in SPECS.items():
        write(folder / "specs" / f"{name}.yaml", text)
    return folder


@pytest.fixture(scope="module")
def ran(folder):
    return on_sim(folder, "run", "specs", "--cases", 30, *FLAGS)


@pytest.mark.parametrize("name", ["row_max", "softmax", "cross_entropy"])
def test_a_correct_op_passes_beside_those_that_make_the_device_unusable(ran, name):
    result = ran.result(name)
    assert (ran.report["device"], result["status"], result["cases"]) == ("sim:0", "passed", 30)
    assert {"reference", "gradient", "memory"} <= set(result["checks"])


@pytest.mark.parametrize(
    ("name", "check", "shape", "words"),
    [
        ("assumes_offset_0", "reference", [1, 1], "at storage offset 0"),
        ("fails_late", "exception", [1, 10], "invalid configuration"),
        ("asserts", "crash", [1, 18], "The op left the device unusable: SIM error: device-side"),
        ("asserts_in_backward", "crash", [3, 1], "The backward left the device unusable"),
        ("gradient", "gradient", [1, 1], "ignores the upstream gradient"),
        ("past_the_end", "memory", [1, 1], "outside x"),
        ("on_the_host", "reference", [1, 1], "out is on cpu"),
    ],
)
def test_a_fault_on_the_device_is_shrunk(ran, name, check, shape, words):
    failure = ran.failure(name)
    assert (failure["check"], failure["shapes"], failure["flaky"]) == (check, {"x": shape}, False)
    assert words in str(failure)


def test_every_case_replays_there_and_a_draw_comes_from_the_devices_own_state(ran, folder):
    assert "rng.sim" in (folder / ran.failure("sampler")["case"] / "case.json").read_text()
    assert on_sim(folder, "replay", "corpus").statuses == ["failing"] * 8


@pytest.mark.parametrize("name", ["no_reference", "raw_pointers", "moves_itself"])
def test_an_op_that_cannot_be_its_own_reference_is_told_what_to_add(ran, name):
    result = ran.result(name)
    assert result["status"] == "error" and "Add 'reference:'" in result["reason"]


def test_memory_that_an_op_holds_on_to_is_freed(ran):
    result = ran.result("leaks")
    assert result["status"] == "passed" and "freed all of its own" in str(result["notes"])


@pytest.mark.slow
def test_a_case_that_does_not_fit_is_unjudged_and_no_failure(folder, tmp_path):
    ran = on_sim(tmp_path, "run", folder / "specs/row_max.yaml", *FLAGS, SIM_MEMORY="9000")
    result = ran.result("row_max")
    assert (result["status"], result["failures"]) == ("inconclusive", [])
    assert "ran out of memory" in ran.out and 0 < result["unjudged"] < result["elements"]


@pytest.mark.slow
def test_a_worker_that_finds_no_room_leaves_its_work_to_the_others(folder, tmp_path):
    spec, lock = folder / "specs/row_max.yaml", str(tmp_path / "lock")
    ran = on_sim(tmp_path, "run", spec, "--cases", 200, *FLAGS, SIM_ONE_CONTEXT=lock)
    assert (ran.code, ran.result("row_max")["cases"]) == (0, 200)
    assert "so 1 of 2 did the work" in ran.out


def test_workers_are_spread_over_the_visible_devices(tmp_path):
    spec = write(tmp_path / "s.yaml", rows_spec(f"{OPS}:notes_its_device"))
    ran = on_sim(tmp_path, "run", spec, "--cases", 200, *FLAGS, SIM_VISIBLE_DEVICES="GPU-b,GPU-a")
    assert sorted(path.name for path in tmp_path.glob("on *")) == ["on GPU-a", "on GPU-b"]
    assert ran.code == 0 and "sim:0 (Simulator) and 1 more" in ran.out
