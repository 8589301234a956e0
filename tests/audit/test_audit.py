import pytest
from helpers import ROWS, opfuzz, write

# One of each way to judge: a formula, NumPy, indices, in place, by definition, and draws.
SAMPLE = ["rms_norm", "conv1d", "argmax", "adamw_step", "topk", "exponential_"]
WEAK = f"""op: x.softmax(-1)
dtypes: [float32]
{ROWS}
checks: {{reference: false, gradient: false}}
invariants: [(out >= 0).all()]
"""


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit")
    write(folder / "weak.yaml", WEAK)
    write(folder / "broken.yaml", f"op: x[None]\nreference: x\ndtypes: [float32]\n{ROWS}")
    return opfuzz(folder, "audit", "weak.yaml", "broken.yaml", *SAMPLE, "--cases", 40)


def result(ran, name):
    return next(result for result in ran.report["results"] if result["spec"] == name)


@pytest.mark.parametrize("name", SAMPLE)
def test_a_bundled_spec_kills_every_mutant(ran, name):
    assert result(ran, name)["status"] == "passed" and len(result(ran, name)["killed"]) >= 4


def test_each_mutant_is_killed_by_the_check_that_is_there_for_it(ran):
    killed = result(ran, "rms_norm")["killed"]
    of_values = ["zeros", "scale error", "narrower dtype", "tail not read", "ignored eps"]
    assert {killed[name] for name in of_values} == {"reference"}
    assert (killed["wrong backward for weight"], killed["changed input"]) == ("gradient", "memory")
    assert "ignored strides" in killed and "off by one" in result(ran, "rms_norm")["no_effect"]


def test_a_weak_spec_fails_with_its_survivors_listed(ran):
    weak = result(ran, "weak")
    assert {"zeros", "scale error", "tail not read"} <= set(weak["survived"])
    assert weak["killed"]["one NaN"] == "invariant"
    assert (ran.code, weak["status"]) == (1, "failed") and "survived   zeros" in ran.out


def test_an_op_that_fails_anyway_kills_nothing(ran):
    assert result(ran, "broken")["status"] == "inconclusive"
