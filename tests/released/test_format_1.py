"""Cases that release 0.1 saved must open, keep their names and replay in every later release."""

import dataclasses
import json
import runpy
import shutil
from pathlib import Path

import pytest
import safetensors.torch
from helpers import opfuzz as command

import opfuzz
from opfuzz._corpus import store
from opfuzz._corpus.record import read_record

PROJECT = Path(__file__).parents[1] / "fixtures" / "format-1-project"
CORPUS = PROJECT / "corpus"
MAKE = runpy.run_path(str(PROJECT / "make.py"))
OPENED = json.loads((PROJECT / "opened.json").read_text())
# These cannot be replayed with the others: they need --op, a compiler, or a spec in Python.
APART = "relu", "compiled", "function"
TOGETHER = sorted({name.partition("/")[0] for name in OPENED} - {*APART})


def document_of(folder):
    return json.loads((folder / "case.json").read_text())


def flattened(node, path=""):
    """Each value with its dotted path. The items of a list share their path."""
    yield path, node
    if isinstance(node, dict):
        for key, value in node.items():
            yield from flattened(value, f"{path}.{key}".removeprefix("."))
    elif isinstance(node, list):
        for item in node:
            yield from flattened(item, f"{path}[]")


def test_each_fixture_has_its_expected_values():
    assert {str(folder.relative_to(CORPUS)) for folder in CORPUS.glob("*/*")} == OPENED.keys()


def test_the_fixtures_cover_every_optional_field():
    values = [pair for name in OPENED for pair in flattened(document_of(CORPUS / name))]
    used = """op spec.path spec.bundled failure.notes failure.cause failure.rate settings.strict
        settings.compile settings.static_shapes settings.tf32 settings.reduced_precision
        case.parameters case.upstream.0 case.upstream.1 case.upstream_plan case.rng_state.cpu
        case.rng_state.python case.rng_state.numpy case.skip case.plant case.draws
        case.deterministic case.earlier case.between"""
    assert set(used.split()) - {path for path, value in values if value} == set()
    unusual = [
        ("spec.folder", "/dict"),
        ("spec.path", None),
        ("failure.check", "crash"),
        ("settings.timeout", 45.5),
        ("settings.memory", 2 * 2**30),
        ("case.rng_state", {}),
        ("case.poison", 0x7B),
        ("case.inputs.x.shape", []),
        ("case.inputs.z.dtype", "complex64"),
        ("case.inputs.z.strides", [1, 3]),
        ("case.inputs.z.offset", 3),
        ("case.inputs.bias", {"value": None}),
        ("case.inputs.widths", {"value": [0, 1]}),
        ("case.inputs.fill", {"value": {"float": "-inf"}}),
    ]
    assert [pair for pair in unusual if pair not in values] == []


@pytest.mark.parametrize("name", OPENED)
def test_load_case_gives_what_the_release_gave(name):
    assert MAKE["opened"](CORPUS / name) == OPENED[name]


@pytest.mark.parametrize("name", OPENED)
def test_what_load_case_does_not_show_is_read_too(name):
    case, saved = store.load(CORPUS / name), document_of(CORPUS / name)["case"]
    for key in ("seed", "draws", "poison", "deterministic"):
        assert getattr(case, key) == saved[key]
    for key in ("skip", "plant"):
        value = getattr(case, key)
        assert (value and dataclasses.asdict(value)) == saved[key]
    for key in ("earlier", "between"):
        assert [call.seed for call in getattr(case, key)] == [call["seed"] for call in saved[key]]
    tensors = safetensors.torch.load_file(CORPUS / name / "tensors.safetensors")
    states = {kind: tensors[key].tolist() for kind, key in saved["rng_state"].items()}
    assert {kind: state.tolist() for kind, state in case.rng_state.items()} == states


@pytest.mark.parametrize("name", OPENED)
def test_saving_again_keeps_the_name_and_loses_nothing(name, tmp_path):
    old = CORPUS / name
    new = store.save(tmp_path, read_record(old), store.load(old))
    assert new == tmp_path / name
    # A later release may add fields, but not to the case, as its name depends on that.
    kept = list(flattened(document_of(new)))
    leaves = [pair for pair in flattened(document_of(old)) if not isinstance(pair[1], dict)]
    assert [pair for pair in leaves if pair not in kept] == []


def replayed(folder, specs, *flags, is_faulty):
    shutil.copytree(PROJECT, folder, dirs_exist_ok=True)
    kernels = folder / "kernels.py"
    kernels.write_text(kernels.read_text().replace("FAULTY = True", f"FAULTY = {is_faulty}"))
    ran = command(folder, "replay", *(f"corpus/{spec}" for spec in specs), *flags)
    results = {result["case"].removeprefix("corpus/"): result for result in ran.report["results"]}
    assert results.keys() == {name for name in OPENED if name.partition("/")[0] in specs}
    return results


GROUPS = [
    pytest.param(TOGETHER, [], id="own specs"),
    pytest.param(["relu"], ["--op", "kernels.py:relu"], id="--op"),
    pytest.param(["compiled"], [], id="--compile", marks=pytest.mark.slow),
]


@pytest.mark.parametrize(("specs", "flags"), GROUPS)
def test_the_faulty_kernels_fail_as_they_did(specs, flags, tmp_path):
    for name, result in replayed(tmp_path, specs, *flags, is_faulty=True).items():
        assert result["status"] == "failing", name
        (now,), then = result["failures"], document_of(CORPUS / name)["failure"]
        for key in ("check", "subject", "kind"):
            assert now[key] == then[key], name


@pytest.mark.parametrize(("specs", "flags"), GROUPS)
def test_the_right_kernels_do_not_fail(specs, flags, tmp_path):
    for name, result in replayed(tmp_path, specs, *flags, is_faulty=False).items():
        # A rare draw can be ruled out only on the torch and the hardware that met it.
        is_rare = document_of(CORPUS / name)["failure"]["rate"] is not None
        assert result["status"] in ("fixed", *["inconclusive"] * is_rare), (name, result["reason"])


def test_the_case_of_a_dict_is_judged_again_from_python():
    (folder,) = CORPUS.glob("function/*")
    opfuzz.assert_correct(lambda x: -x, MAKE["NEGATE"], opfuzz.load_case(folder))
    with pytest.raises(AssertionError, match="reference"):
        opfuzz.assert_correct(lambda x: x + 0, MAKE["NEGATE"], opfuzz.load_case(folder))
