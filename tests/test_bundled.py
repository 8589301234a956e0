import pytest
from helpers import ROOT, first_failure, identities, opfuzz

from opfuzz._spec.find import bundled_specs, specs_under
from opfuzz._spec.load import load_spec

SPECS = bundled_specs()


def test_names_are_unique():
    assert len(SPECS) == len(list(specs_under(ROOT / "specs"))) >= 15


@pytest.mark.parametrize("name", SPECS)
def test_torch_passes_but_for_what_is_known(name):
    spec = load_spec(SPECS[name])
    for dtype in spec.dtypes:
        assert identities(first_failure(spec, dtype, count=8)) == []


def test_the_saved_bugs_of_torch_are_the_known_ones():
    ran = opfuzz(ROOT, "replay", "corpus")
    # Which inputs take the vector path depends on the processor.
    assert "known" in ran.statuses and set(ran.statuses) <= {"known", "fixed", "inconclusive"}


def test_without_a_device_flag_the_report_says_which_was_tested(tmp_path):
    ran = opfuzz(tmp_path, "run", "tanh", "--cases", 5, device=None)
    assert ran.code == 0 and f"Tested on {ran.report['device']} " in ran.out
    assert ("No GPU was found" in ran.out) == (ran.report["device"] == "cpu")
