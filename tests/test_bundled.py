import re

import pytest
from helpers import ROOT, first_failure, identities, opfuzz

from opfuzz._load.load import load_spec
from opfuzz._spec.find import bundled_specs, specs_under

SPECS = bundled_specs()


def test_names_are_unique():
    assert len(SPECS) == len(list(specs_under(ROOT / "specs"))) >= 120


def test_names_and_inputs_stay_as_they_were_published():
    published = (ROOT / "tests" / "fixtures" / "signatures.txt").read_text().splitlines()
    assert [load_spec(path).signature for _, path in sorted(SPECS.items())] == published


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")
@pytest.mark.parametrize("name", SPECS)
def test_torch_passes_but_for_what_is_known(name):
    """In one dtype each, for lack of time."""
    spec = load_spec(SPECS[name])
    dtype = spec.dtypes[len(name) % len(spec.dtypes)]
    assert identities(first_failure(spec, dtype, count=4)) == []


def test_each_known_failure_says_where_it_was_seen_and_is_in_the_docs():
    page = (ROOT / "docs" / "pytorch-bugs.md").read_text()
    for name, path in SPECS.items():
        for entry in load_spec(path).known:
            assert entry.device and entry.torch and f"`{name}`" in page, name
            assert all(report in page for report in re.findall(r"#\d+", entry.reason)), name


@pytest.mark.parametrize("step", [5, pytest.param(1, marks=pytest.mark.slow)])
def test_the_saved_bugs_of_torch_are_the_known_ones(step):
    ran = opfuzz(ROOT, "replay", *sorted(ROOT.glob("corpus/*/*"))[::step])
    # Which inputs take the vector path depends on the processor.
    assert "known" in ran.statuses and set(ran.statuses) <= {"known", "fixed", "inconclusive"}


def test_without_a_device_flag_the_report_says_which_was_tested(tmp_path):
    ran = opfuzz(tmp_path, "run", "tanh", "--cases", 5, device=None)
    assert ran.code == 0 and f"Tested on {ran.report['device']} " in ran.out
    assert ("No GPU was found" in ran.out) == (ran.report["device"] == "cpu")
