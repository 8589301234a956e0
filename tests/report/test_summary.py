"""The end of a run's output, one fault in several dtypes, and excuses by name."""

import json
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from opfuzz._cluster.merge import merge_reports
from opfuzz._config.settings import Judging, Settings
from opfuzz._core.coverage import Coverage
from opfuzz._core.findings import Finding, Kind
from opfuzz._core.results import Failure, Report, Result, Target
from opfuzz._report import as_json, blocks, junit, text
from opfuzz._report.from_json import parse_report
from opfuzz._report.page import page
from opfuzz._report.screen import Screen
from opfuzz._report.terminal import RunPrinter

VALUES = Finding("reference", "out", Kind("values"), "off")
NAN = replace(VALUES, kind="nonfinite")
GRADIENT = Finding("gradient", "x", Kind("values"), "off")
LONG = ("Passes when N <= 32.",)


def result_of(name, status="passed", dtype="float32", **more):
    return Result(Target(Path(f"specs/{name}.yaml")), dtype, status, cases=9, **more)


def report_of(*results, shard=(1, 1)):
    environment = {"device": "cpu", "hardware": "any", "torch": "2.13"}
    return Report(1, shard, environment, list(results))


def failed(dtype, *findings, cause=LONG, name="op", related=(), size=33):
    failures = [
        Failure(
            f, {}, {"x": [size]}, None, cause, case=Path(dtype + f.severity), related=[*related]
        )
        for f in findings
    ]
    return result_of(name, "failed", dtype, failures=failures)


def through_json(report):
    return parse_report(json.dumps(as_json.run_json(report, "cpu")))


def headings(*results):
    lines = blocks.all_failures(through_json(report_of(*results)), "cpu")
    return [line.strip() for line in lines if line.startswith(("FAILED", "  Likewise"))]


@pytest.fixture
def ending(capsys):
    def lines(report, **options):
        RunPrinter(Screen(), Settings(Judging(), 1, **options), report).finish()
        return capsys.readouterr().out.splitlines()

    return lines


def test_one_cause_is_listed_once_across_dtypes_and_checks():
    mild = replace(NAN, severity="extreme")
    results = failed("float16", mild), failed("bfloat16", GRADIENT), failed("float32", VALUES)
    assert headings(*results) == [
        "FAILED op  float32  cpu  reference  wrong",
        "Likewise in bfloat16, on x [33], in the gradient of x, wrong: bfloat16wrong",
        "Likewise in float16, on x [33], in NaN or infinity in out (reference), extreme: "
        "float16extreme",
    ]
    both = failed("float32", VALUES, cause=(), related=[NAN]), failed("float16", NAN, cause=())
    assert headings(*both)[1].startswith("Likewise")
    coarse = failed("bfloat16", VALUES, cause=(), size=38), failed("float32", VALUES)
    assert headings(*coarse)[1] == "Likewise in bfloat16, on x [38]: bfloat16wrong"


@pytest.mark.parametrize(
    ("cause", "other", "finding"),
    [
        (LONG, "Passes when N <= 32, with B = 1.", GRADIENT),
        (LONG, "Fails in this way only when N > 32.", GRADIENT),
        (("Passes when N <= 9, with B = 13.",), "Passes when N <= 42, with B = 3.", VALUES),
        ((), "Passes when N <= 42, with B = 3.", VALUES),
        (("Passes with x contiguous.",), "Passes with x contiguous. If the op needs that.", NAN),
    ],
)
def test_other_sizes_and_advice_do_not_split_a_fault(cause, other, finding):
    results = failed("float32", VALUES, cause=cause), failed("float16", finding, cause=(other,))
    assert [line.split()[0] for line in headings(*results)] == ["FAILED", "Likewise"]


def only_here(finding, other):
    return replace(finding, notes=(f"The same case passes in {other}.",))


@pytest.mark.parametrize(
    "results",
    [
        [failed("float32", VALUES), failed("float16", GRADIENT, cause=("Passes when B <= 4.",))],
        [failed("float32", VALUES, cause=()), failed("float16", GRADIENT, cause=())],
        [
            failed("float32", VALUES, cause=("Passes when N <= 9, with B = 13.",)),
            failed("float16", GRADIENT, cause=("Passes when B <= 4, with N = 1.",)),
        ],
        [
            failed("float32", VALUES),
            failed("float16", Finding("crash", "forward", Kind("SIGSEGV"), "")),
        ],
        [failed("float32", VALUES), failed("float16", VALUES, name="other")],
        [failed("float32", GRADIENT, VALUES)],
        [failed("float32", VALUES), failed("float16", VALUES, cause=(), size=1)],
        [failed("float32", VALUES), failed("float16", only_here(NAN, "float32"), cause=())],
        [
            failed("float32", only_here(VALUES, "float16")),
            failed("float16", only_here(GRADIENT, "float32")),
        ],
    ],
)
def test_different_faults_stay_apart(results):
    assert [line.split()[0] for line in headings(*results)] == ["FAILED", "FAILED"]


def test_a_large_run_ends_within_a_screen(ending):
    results = [
        result_of(
            f"op{index}",
            "inconclusive" if index % 9 == 0 else "known",
            known=Counter([f"bug {index}"]),
            expected=(f"bug {index}", "gone"),
            coverage=Coverage(notes={"common", f"rare {index}"}),
        )
        for index in range(150)
    ]
    lines = ending(report_of(*results))
    assert len(lines) <= 24 and "op0, op1, op2, op3 and 146 more: common" in lines
    assert "Known failures: 150 seen, 133 not seen. --verbose lists them." in lines
    assert lines[-2] == "Needs action:" and "op27 (float32) and 13 more" in lines[-1]
    for whole in (
        "\n".join(ending(report_of(*results), verbose=True)),
        page(report_of(*results), ""),
    ):
        assert "known failure: bug 149" in whole and "rare 149" in whole


def test_the_last_lines_say_what_needs_action(ending):
    assert ending(report_of(result_of("good")))[-1] == "Nothing needs action."
    assert "Nothing was judged" in ending(report_of(result_of("op", "skipped")))[-1]
    assert "--fail-on" in ending(report_of(result_of("op", "known")), fail_on=("known",))[-1]
    assert "interrupted" in ending(replace(report_of(result_of("op")), interrupted=True))[-1]
    mild = failed("float32", replace(VALUES, severity="imprecise"), name="mild")
    lines = ending(report_of(mild, failed("float32", VALUES), result_of("typo", "error", None)))
    assert lines[-2].startswith("  failed: op (wrong), mild (imprecise).")
    assert lines[-1].startswith("  error: typo.")


def test_excuses_and_allowed_cases_are_shown_and_merged():
    coverage = Coverage({"reference": (1000, 4)}, Counter({"ill-conditioned": 1, "overflow": 3}))
    result = result_of("op", coverage=coverage, allowed=Counter(extreme=2, imprecise=1))
    merged = merge_reports([through_json(report_of(result, shard=(i, 2))) for i in (1, 2)])
    line = (
        "18 cases, 0.4% unjudged (overflow 0.3%, ill-conditioned 0.1%), "
        "6 allowed (imprecise 2, extreme 4)"
    )
    assert text.result_detail(merged.results[0]) == line
    assert line in junit.of_run(merged, (), "cpu") and line in page(merged, "cpu")


def test_an_older_report_still_merges():
    result = failed("float32", VALUES)
    result.coverage = Coverage.of_unjudged_case(5, "no room", "out of memory")
    document = as_json.run_json(report_of(result, shard=(1, 2)), "cpu")
    (old,) = document["results"]
    del old["excused"], old["allowed"], old["failures"][0]["severity"], old["failures"][0]["cause"]
    reports = [parse_report(json.dumps(document)), report_of(result, shard=(2, 2))]
    (merged,) = merge_reports(reports).results
    assert merged.coverage.excuses == {"out of memory": 5, "other": 5}
    assert merged.failures[0].finding.severity == "wrong"


def test_one_shards_wrong_failure_takes_the_place_of_anothers_mild_one():
    results = failed("float32", replace(VALUES, severity="extreme")), failed("float32", VALUES)
    reports = [through_json(report_of(r, shard=(i, 2))) for i, r in enumerate(results, 1)]
    (failure,) = merge_reports(reports).results[0].failures
    assert (failure.finding.severity, failure.related) == ("wrong", [])
