"""The budget of a large run, --dim, and known failures that have gone."""

from helpers import ROOT, ROWS, opfuzz, write

from opfuzz._config.settings import Judging, Settings
from opfuzz._core.results import Report, Target
from opfuzz._engine.messages import Searched
from opfuzz._engine.schedule.plan import plan
from opfuzz._spec.find import bundled_specs


def planned(paths, corpus, **settings):
    report = Report(seed=0)
    settings = Settings(Judging(), 0, corpus=corpus, **settings)
    return plan([Target(path) for path in paths], settings, report), report


def test_only_a_large_run_without_a_count_shares_its_budget(tmp_path):
    paths = [write(tmp_path / f"s{index}.yaml", f"op: x\n{ROWS}") for index in range(80)]

    def budget(paths, **settings):
        units, report = planned(paths, tmp_path, **settings)
        return {unit.settings.cases for unit in units}, len(report.notes)

    assert budget(paths[:40], has_default_cases=True) == ({400}, 0)
    assert budget(paths, has_default_cases=True) == ({200}, 1)
    assert budget(paths, has_default_cases=True, shard=(1, 4)) == ({200}, 1)
    assert budget(paths, cases=400) == ({400}, 0)


def test_saved_cases_outside_narrowed_dims_are_left_out():
    def first_job(sizes):
        path, limits = bundled_specs()["searchsorted_nan"], (("N", sizes),)
        units, _ = planned([path], ROOT / "corpus", dtypes=("float32",), limits=limits)
        return type(units[0].next_test(None).job).__name__

    assert (first_job(range(8)), first_job((64,))) == ("Replay", "Search")


def test_a_run_with_narrowed_dims_and_a_known_failure_that_has_gone(tmp_path):
    entries = [
        "{reason: still there, check: reference}",
        "{reason: gone, check: gradient, device: cpu}",
        "{reason: elsewhere, check: gradient, device: cuda}",
    ]
    common = "reference: x\ndtypes: [float32]\n"
    write(tmp_path / "old.yaml", f"op: x + 1\n{common}{ROWS}known: [{', '.join(entries)}]")
    inputs = "inputs: {x: {shape: [N]}, spare: {shape: [N], optional: true, grad: false}}"
    write(tmp_path / "new.yaml", f"op: x + 1\n{common}dims: {{N: 1..99}}\n{inputs}")
    flags = "--cases", 4, "--dim", "N=5..9", "--verbose"
    ran = opfuzz(tmp_path, "run", "old.yaml", "new.yaml", *flags)
    assert ran.result("old")["expected"] == ["still there", "gone"]
    assert ran.out.count("may be fixed") == 1 and "may be fixed: gone" in ran.out
    assert ran.failure("new")["shapes"] == {"x": [5]} and "spare  None" in ran.out
    typo = opfuzz(tmp_path, "run", "old.yaml", "--dim", "n=5")
    assert typo.code == 2 and "Did you mean 'N'" in typo.err


def test_a_long_run_remembers_only_so_many_cases_and_still_counts_them_all(tmp_path, monkeypatch):
    monkeypatch.setattr("opfuzz._engine.schedule.budget._REMEMBERED", 150)
    path = write(tmp_path / "s.yaml", f"op: x\n{ROWS}")
    (unit,), _ = planned([path], tmp_path, dtypes=("float32",), cases=400)
    for start in (0, 50, 150, 250):
        prints = [(number.to_bytes(8), True) for number in range(start, start + 100)]
        unit.next_test(None).take(Searched(prints))
    assert (unit.result.cases, len(unit._budget._fingerprints), unit.next_test(None).job.count) == (
        350,
        150,
        50,
    )
