"""What the tests of the judge's quality share: searches as a run makes them, in this process."""

import itertools

from helpers import ZOO, judge_of

from opfuzz._aim.aim import aimed
from opfuzz._config.settings import CHUNK, Settings
from opfuzz._core.coverage import Coverage
from opfuzz._generate.build import build_case
from opfuzz._generate.draw import Chunk
from opfuzz._load.load import load_spec


def zoo_spec(name, op):
    """`op` is FILE.py:FUNCTION, in the zoo unless the path is absolute."""
    return load_spec(ZOO / f"{name}.yaml", str(ZOO / op))


def verdicts(spec, count, seed=0, dtypes=None, huge=False):
    """On the first `count` cases of each dtype. They take turns, as a fault may be in just one."""
    judge = judge_of(spec)

    def recipes(dtype):
        for number, start in enumerate(range(0, count, CHUNK)):
            chunk = Chunk(judge.spec, dtype, seed, number, CHUNK, huge=huge)
            yield from chunk.recipes()[: count - start]

    for recipe in itertools.chain.from_iterable(zip(*map(recipes, dtypes or judge.spec.dtypes))):
        yield judge(build_case(judge.spec, aimed(judge.spec, recipe, judge.tape_of)), "search")


def assert_found(spec, checks=None, **search):
    """The default budget meets a failure, and one of `checks` if they are given."""
    findings = (f for verdict in verdicts(spec, Settings.cases, **search) for f in verdict.findings)
    assert any(not checks or finding.check in checks for finding in findings), "no case failed"


def assert_quiet(spec, count, **search):
    """No case fails, and at most 5% of the elements are unjudged."""
    coverage = Coverage()
    for verdict in verdicts(spec, count, **search):
        case = verdict.case
        assert not verdict.findings, f"{case.dtype} {case.sizes}: {verdict.findings[0].message}"
        coverage.add(verdict.coverage)
    assert coverage.elements
    assert coverage.unjudged <= 0.05 * coverage.elements, coverage.excused
