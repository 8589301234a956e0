"""--compile, and opcheck for the operators of torch.library."""

import os
import shutil

import pytest
import torch
from helpers import (
    KERNELS,
    assert_passes,
    first_failure,
    identities,
    opfuzz,
    rows_spec,
    spec_of,
    write,
)

from opfuzz._generate.build import build_case, in_domain
from opfuzz._generate.draw import Chunk
from opfuzz._spec.sizes import input_shapes

LIBRARY = KERNELS.with_name("library_ops.py")
ONE_SHAPE = "dtypes: [float32]\nlayout: contiguous\ninputs: {x: {shape: [2]}}\n"
NO_GRADIENT = ONE_SHAPE + "checks: {gradient: false}\n"
SPECS = {
    "forward": f"op: x + torch.compiler.is_compiling()\n{NO_GRADIENT}",
    "backward": f"op: KERNELS:WrongWhenCompiled\nreference: 2 * x\n{ONE_SHAPE}",
    "graph_break": f"op: KERNELS:breaks_the_graph\n{NO_GRADIENT}",
    "eager": f"op: KERNELS:never_compiled\n{NO_GRADIENT}",
    "module": f"op: torch.nn.PReLU()\n{ONE_SHAPE}checks: {{gradient: {{order: 2}}}}",
    # More variants than torch would compile by default.
    "variants": """
        op: x * torch.compiler.is_compiling() + len(word)
        reference: x + len(word)
        dtypes: [float32]
        layout: contiguous
        inputs: {x: {shape: [2]}, word: [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p]}
        checks: {gradient: false}
    """,
}
QUICK = ("variants", "eager", "graph_break")
needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="Inductor needs g++")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compiled")
    for name, text in SPECS.items():
        write(folder / ("variants" if name in QUICK else "specs") / f"{name}.yaml", text)
    return folder


@pytest.fixture(scope="module")
def ran(folder):
    flags = ["--compile", "--timeout", 3, "--cases", 10, "--seed", 1, "--shrink-time", 0.1]
    return opfuzz(folder, "run", "specs", *flags)


@needs_compiler
@pytest.mark.parametrize(("name", "check"), [("forward", "reference"), ("backward", "gradient")])
@pytest.mark.slow
def test_the_compiled_op_is_tested_and_compiling_is_no_hang(ran, name, check):
    failure = ran.failure(name)
    assert failure["check"] == check
    assert "The same case passes without --compile." in failure["notes"]


@needs_compiler
@pytest.mark.slow
def test_a_replay_compiles_too(ran, folder):
    assert opfuzz(folder, "replay", "corpus/forward").statuses == ["failing"]


@needs_compiler
@pytest.mark.slow
def test_a_module_compiles_and_its_second_derivative_is_said_not_to_be_checked(ran):
    result = ran.result("module")
    assert (result["status"], list(result["not_run"])) == ("passed", ["higher derivatives"])


@needs_compiler
@pytest.mark.slow
def test_nothing_runs_eagerly_unnoticed(folder):
    flags = "--compile", "--static-shapes", "--cases", 500, "--seed", 1, "--timeout", 3
    ran = opfuzz(folder, "run", "variants", *flags, "--workers", 1)
    assert (ran.result("variants")["status"], ran.result("variants")["unjudged"]) == ("passed", 0)
    assert "graph break" in ran.result("graph_break")["not_run"]["full graph"]
    assert ran.result("eager")["status"] == "inconclusive" and "no compiled code" in ran.out


@pytest.mark.slow
def test_a_missing_compiler_is_no_failure_of_the_op(folder, tmp_path):
    env = os.environ | {"CXX": "no-such-compiler", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    ran = opfuzz(tmp_path, "run", folder / "specs/forward.yaml", "--compile", env=env)
    assert ran.code == 2 and "needs a C++ compiler" in ran.err


@pytest.mark.parametrize("graphs", ["static", "dynamic"])
def test_many_cases_share_what_a_graph_depends_on(graphs):
    spec = spec_of("extends: topk")
    recipes = Chunk(spec, "float32", 3, 0, 100, graphs).recipes()
    assert all(in_domain(spec, build_case(spec, recipe)) for recipe in recipes)
    shapes = [input_shapes(spec, dict(recipe.sizes))["x"] for recipe in recipes]
    keys = {
        (tuple(min(n, 2) for n in shape), recipe.looks[0][1], dict(recipe.sizes)["k"])
        for recipe, shape in zip(recipes, shapes)
    }
    assert len(keys) <= 4 and (len(set(shapes)) > 4) == (graphs == "dynamic")


@pytest.mark.parametrize(
    ("name", "operator", "test"),
    [
        ("fake_ignores_strides", "fake_ignores_strides", "test_faketensor"),
        ("fake_drops_a_column", "fake_drops_a_column", "test_faketensor"),
        ("overwrites_its_argument", "overwrites", "test_schema"),
    ],
)
def test_opcheck_finds_what_was_registered_wrongly(name, operator, test):
    if "strides" in name and torch.__version__ < "2.13":
        pytest.skip("this opcheck compares no strides on the CPU")
    verdict = first_failure(rows_spec(f"{LIBRARY}:{name}", "2 * x"))
    assert identities(verdict) == [("opcheck", f"opfuzz_tests.{operator}", test)]


@pytest.mark.parametrize("name", ["right", "forward_only", "Wrapped"])
def test_opcheck_passes_what_was_registered_rightly(name):
    text = rows_spec(f"{LIBRARY}:{name}", "2 * x", "checks: {opcheck: true}")
    assert "opcheck" in assert_passes(text, count=40).checks


def test_a_missing_fake_kernel_fails_only_where_opcheck_is_asked_for():
    text = rows_spec(f"{LIBRARY}:without_a_fake", "2 * x")
    assert "no fake kernel" in str(assert_passes(text, count=4).never_run)
    assert first_failure(text + "checks: {opcheck: true}").findings[0].check == "opcheck"
