"""Each rare fault is real: its spec allows an input on which it fails and its twin passes."""

import csv
import runpy

import pytest
import torch
import yaml
from gate import assert_quiet
from helpers import ZOO, judge_of

from opfuzz._core.case import Case
from opfuzz._core.layouts import allowed_layouts, lay_out
from opfuzz._generate.build import in_domain
from opfuzz._load.load import load_spec

RARE = ZOO / "rare"
ROWS = csv.DictReader((RARE / "faults.tsv").read_text().splitlines(), delimiter="\t")
FAULTS = {row["name"]: row for row in ROWS}


def spec_for(fault, twin):
    return load_spec(RARE / fault["spec"], str(RARE / fault[twin]))


def operand_of(values):
    """In the layout that has the tensor's own strides, if there is one."""
    operands = [lay_out(values, layout) for layout in allowed_layouts("any")]
    return next((each for each in operands if each.strides == values.stride()), operands[0])


def witness_of(fault):
    """The case that `witness()` gives, in the file of the fault's kernels."""
    inputs = runpy.run_path(str(RARE / fault["faulty"].partition(":")[0]))["witness"]()
    document, dims = yaml.safe_load((RARE / fault["spec"]).read_text()), {}
    for name, entry in document["inputs"].items():
        if isinstance(entry, dict):
            inputs[name] = operand_of(torch.as_tensor(inputs[name]))
            dims |= dict(zip(entry["shape"], inputs[name].shape))
    return Case(document["dtypes"][0], {name: dims[name] for name in document["dims"]}, inputs)


def test_every_spec_is_in_the_table():
    assert FAULTS
    assert {fault["spec"] for fault in FAULTS.values()} == {p.name for p in RARE.glob("*.yaml")}


@pytest.mark.parametrize("name", FAULTS)
def test_witness_fails_the_fault_and_passes_its_twin(name):
    faulty, honest = (spec_for(FAULTS[name], twin) for twin in ("faulty", "honest"))
    case = witness_of(FAULTS[name])
    assert in_domain(faulty, case)
    checks = {finding.check for finding in judge_of(faulty)(case, "search").findings}
    assert checks in ({"reference"}, {"gradient"})
    verdict = judge_of(honest)(case)
    assert not verdict.findings
    assert verdict.coverage.elements
    assert not verdict.coverage.unjudged


@pytest.mark.slow
@pytest.mark.parametrize("name", FAULTS)
def test_honest_twin_passes(name):
    assert_quiet(spec_for(FAULTS[name], "honest"), 100)
