"""JUnit files have the form that Jenkins's xUnit plugin demands in its junit-10.xsd."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

from hypothesis import given, settings
from hypothesis import strategies as st

from opfuzz._cluster.merge import merge_reports
from opfuzz._core.findings import Finding, Kind
from opfuzz._core.results import (
    REPLAY_STATUSES,
    RUN_STATUSES,
    Failure,
    Replayed,
    Report,
    Result,
    Target,
)
from opfuzz._report import as_json, junit
from opfuzz._report.from_json import parse_report

# By element: the attributes that it must have, the others that it may have, and its children,
# which may come in any order.
FORMS = {
    "testsuites": ("", "name time tests failures errors", "testsuite"),
    "testsuite": ("name tests failures errors", "time skipped", "properties testcase"),
    "properties": ("", "", "property"),
    "property": ("name value", "", ""),
    "testcase": ("name", "classname time", "failure error skipped system-out"),
    **dict.fromkeys(["failure", "error", "skipped"], ("", "type message", "")),
    "system-out": ("", "", ""),
}
HOLD_TEXT = {"failure", "error", "skipped", "system-out"}
TEXT = st.text(st.characters() | st.sampled_from("<&\"'\0\x1b\r\n\ufffe\ud800"), max_size=8)
SECONDS = st.floats(0, 1e7)


def assert_valid(document, cases):
    root = ElementTree.fromstring(document.encode())
    assert root.tag == "testsuites"
    for element in root.iter():
        required, optional, children = (set(words.split()) for words in FORMS[element.tag])
        assert required <= element.attrib.keys() <= required | optional
        assert {child.tag for child in element} <= children
        assert element.tag in HOLD_TEXT or not (element.text or "").strip()
        assert re.fullmatch(r"[0-9]+\.[0-9]{3}", element.get("time", "0.000"))
    (suite,) = root
    assert root.get("tests") == suite.get("tests") == str(cases)
    for tag, total in (("failure", "failures"), ("error", "errors"), ("skipped", "skipped")):
        assert suite.get(total) == str(len(suite.findall(f"testcase/{tag}")))


def failure_of(text):
    finding = Finding("exception", text, Kind(text), text, notes=(text,))
    return Failure(finding, {text: text}, {}, None, case=Path("case"))


@settings(max_examples=25)
@given(TEXT, SECONDS, st.sets(st.sampled_from(RUN_STATUSES)), st.booleans())
def test_a_run_and_a_merge(text, seconds, failing, interrupted):
    environment = {"device": "cpu", "hardware": text, "torch": "2.13"}
    results = [
        Result(Target(Path(f"{status}.yaml"), text), "float32", status, text, seconds=seconds)
        for status in RUN_STATUSES
    ]
    results[0].failures = [failure_of(text)]
    report = Report(0, (1, 1), environment, results, [text], [text], seconds, interrupted)
    merged = merge_reports([parse_report(json.dumps(as_json.run_json(report, "cpu")))])
    for each in (report, merged):
        assert_valid(junit.of_run(each, failing, "cpu"), len(results) + 1 + interrupted)


@settings(max_examples=25)
@given(TEXT, st.sets(st.sampled_from(REPLAY_STATUSES)))
def test_a_replay(text, failing):
    verdicts = [Replayed(Path(text), status, text, text) for status in REPLAY_STATUSES]
    verdicts.append(Replayed(Path(text), "failing", failure=failure_of(text)))
    assert_valid(junit.of_replay(verdicts, failing), len(verdicts))


def test_nothing_to_report():
    assert_valid(junit.of_run(Report(0), (), "cpu"), 0)
    assert_valid(junit.of_replay([], ()), 0)
