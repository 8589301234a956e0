"""JUnit XML. Only `passed` and `fixed` are written as passes."""

from collections.abc import Collection, Iterable, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from opfuzz._core.results import Failure, Replayed, Report
from opfuzz._report import blocks, text
from opfuzz._report.escape import visible


def of_run(report: Report, failing: Collection[str], asked_device: str) -> str:
    suite = Element("testsuite", name="opfuzz run", time=f"{report.seconds:.3f}")
    properties = SubElement(suite, "properties")
    for name, value in {**report.environment, "seed": str(report.seed)}.items():
        SubElement(properties, "property", name=visible(name), value=visible(value))
    names = text.spec_names(report.results)
    for result in report.results:
        name, status = names[result.target.path], result.status or "error"
        message = _message(result.failures[0]) if result.failures else text.result_reason(result)
        lines = [*blocks.failures(report, result, asked_device), text.result_detail(result)]
        lines += text.result_notes(result, result.known)
        case = _add(suite, name, result.dtype or "spec", status, failing, message, lines)
        case.set("time", f"{result.seconds:.3f}")
    for index, error in enumerate(report.errors, 1):
        _add(suite, "opfuzz", f"error {index}", "error", failing, error, [error])
    if report.interrupted:
        _add(suite, "opfuzz", "interrupted", "error", failing, "the run was interrupted.", [])
    return _document(suite)


def of_replay(verdicts: Sequence[Replayed], failing: Collection[str]) -> str:
    suite = Element("testsuite", name="opfuzz replay")
    for verdict in verdicts:
        lines = blocks.replayed(verdict, verdict.op)
        message = _message(verdict.failure) if verdict.failure else verdict.reason or ""
        spec = verdict.spec or "opfuzz"
        _add(suite, spec, str(verdict.case), verdict.status, failing, message, lines)
    return _document(suite)


def _message(failure: Failure) -> str:
    return f"{failure.finding.message} ({failure.finding.severity})"


def _add(
    suite: Element,
    group: str,
    name: str,
    status: str,
    failing: Collection[str],
    message: str,
    lines: Iterable[str],
) -> Element:
    case = SubElement(suite, "testcase", classname=visible(group), name=visible(name))
    if status in ("passed", "fixed") and status not in failing:
        detail = SubElement(case, "system-out")
    else:
        tag = "failure" if status in failing else "error" if status == "error" else "skipped"
        detail = SubElement(case, tag, type=status, message=visible(f"{status}: {message}"))
    detail.text = "\n".join(map(visible, lines))
    return case


def _document(suite: Element) -> str:
    suite.set("tests", str(len(suite.findall("testcase"))))
    for tag, total in (("failure", "failures"), ("error", "errors"), ("skipped", "skipped")):
        suite.set(total, str(len(suite.findall(f"testcase/{tag}"))))
    # Jenkins's schema allows this count on a suite, but not on the root.
    root = Element("testsuites", {key: n for key, n in suite.items() if key != "skipped"})
    root.append(suite)
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, "unicode")}\n'
