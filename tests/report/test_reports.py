"""The HTML page, in a real browser, and JUnit XML."""

import html
import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch
from helpers import opfuzz, rows_spec, write
from hypothesis import given, settings
from hypothesis import strategies as st

from opfuzz._core.findings import Finding, Kind
from opfuzz._core.results import RUN_STATUSES, Failure, Report, Result, Target
from opfuzz._judge.heat import heat_of
from opfuzz._report import junit
from opfuzz._report.commands import replay_command
from opfuzz._report.from_json import read_report
from opfuzz._report.page import page

HOSTILE = "<img src=x onerror=alert(1)>]]>&[red]\\x1b\\x00\\ud800"
TAIL = """
import torch
def double(x):
    return torch.cat([2 * x[:, :128], 0 * x[:, 128:]], 1)
def raises(x):
    raise ValueError("%s")
"""
BIASED = """
op: (p.double() ** 0.5).multinomial(500, True)
dtypes: [float32]
dims: {N: 4..6}
inputs: {p: {shape: [1, N], values: weights, range: 0..1}}
checks: {sample: {weights: p, replacement: true}}
"""
# Runs in a page of the test's own, which holds the report in a frame.
PROBE = """<iframe width=1200 height=900 srcdoc="%s" onload="
  const page = this.contentDocument, all = query => [...page.querySelectorAll(query)];
  const box = element => element.getBoundingClientRect();
  const heat = all('.failure').find(f => f.innerText.startsWith('tail')).querySelector('.heat');
  document.body.textContent = JSON.stringify({
    grid: all('#grid td').map(cell => cell.className),
    colours: new Set(all('#grid td').map(c => getComputedStyle(c).backgroundColor)).size,
    text: page.body.innerText,
    foreign: all('img, script, link, iframe').length,
    isWide: page.documentElement.scrollWidth > 1200,
    brokenLinks: all('a').filter(a => !page.getElementById(a.getAttribute('href').slice(1))).length,
    wrongFrom: Math.min(...[...heat.querySelectorAll('.wrong')].map(c => box(c).left)),
    rightTo: Math.max(...[...heat.querySelectorAll('i:not(.wrong)')].map(c => box(c).left)),
    bars: all('.plot').map(plot => [...plot.children].map(bar => box(bar).width)),
    gaps: all('.census .gap').length,
  })"></iframe>"""


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder, one = tmp_path_factory.mktemp("reports"), "dtypes: [float32]"
    write(folder / "specs/k.py", TAIL % HOSTILE)
    # Joining its gradient's failure to that of its values would depend on the time left.
    forward = f"{one}\nchecks: {{gradient: false}}"
    write(folder / "specs/tail.yaml", rows_spec("k.py:double", "2 * x", forward))
    write(folder / "specs/<b>$(x) 'y'.yaml", rows_spec("k.py:raises", more=one))
    write(folder / "specs/right.yaml", rows_spec("x.amax(-1)"))
    write(folder / "specs/biased.yaml", BIASED)
    outputs = "--html", "r.html", "--junit", "r.xml"
    done = opfuzz(folder, "run", "specs", "--cases", 20, "--seed", 1, "--shrink-time", 2, *outputs)
    (folder / "r.json").write_text(json.dumps(done.report))
    return folder, done


def test_the_page_in_a_browser(ran, tmp_path):
    browser = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    if not browser:
        pytest.skip("needs chromium")
    folder, done = ran
    (tmp_path / "probe.html").write_text(PROBE % html.escape((folder / "r.html").read_text()))
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom"
    flags += " --disable-background-networking --disable-component-update"
    flags += " --no-sandbox" * (os.geteuid() == 0)
    place = f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "probe.html").as_uri()
    dom = subprocess.run([browser, *flags.split(), *place], capture_output=True, timeout=120).stdout
    seen = json.loads(html.unescape(re.search("<body>(.*)</body>", dom.decode(), re.DOTALL)[1]))
    assert sorted(filter(None, seen["grid"])) == ["failed"] * 3 + ["passed"] * 3
    assert (seen["colours"], seen["foreign"], seen["brokenLinks"], seen["isWide"]) == (3, 0, 0, 0)
    assert HOSTILE in seen["text"] and "<b>$(x) 'y'" in seen["text"]
    assert f"opfuzz replay {done.failure('tail')['case']}" in seen["text"]
    assert seen["wrongFrom"] > seen["rightTo"]
    assert max(abs(drawn - expected) for drawn, expected in seen["bars"]) > 10
    assert seen["gaps"] > 0


def test_coverage_counts_each_judged_case_once(ran):
    covered = ran[1].result("right")["covered"]
    assert sum(covered["sizes"]["N"].values()) == sum(covered["layouts"]["x"].values()) >= 20
    assert (
        "transposed" in covered["layouts"]["x"] and "channels last" not in covered["layouts"]["x"]
    )
    assert list(covered["sizes"]["B"]) == ["1", "2", "3..4", "5..8"]


def test_a_report_that_is_read_back_draws_the_same(ran):
    folder, _ = ran
    pictures = re.compile(r"<figure.*?</figure>|<details.*?</details>", re.DOTALL)
    again = page(read_report(folder / "r.json"), "cpu")
    assert pictures.findall(again) == pictures.findall((folder / "r.html").read_text())


def test_junit_holds_the_terminals_text(ran):
    folder, done = ran
    suite = ElementTree.parse(folder / "r.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "skipped")] == ["6", "3", "0"]
    for failure in suite.iter("failure"):
        assert failure.text.partition("\n\n")[0] in done.out
    assert HOSTILE in done.out


@settings(max_examples=25)
@given(st.text(st.characters()), st.sampled_from(RUN_STATUSES))
def test_any_text_stays_text_and_only_a_pass_reads_as_one(text, status):
    finding = Finding("exception", text, Kind(text), text, notes=(text,))
    result = Result(Target(Path("a.yaml"), text), "float32", status, text)
    result.failures = [Failure(finding, {text: text}, {}, None, case=Path("c"))] * (
        status == "failed"
    )
    report = Report(0, results=[result], notes=[text])
    (case,) = ElementTree.fromstring(junit.of_run(report, ["failed"], "cpu").encode()).iter(
        "testcase"
    )
    tags = {"passed": "system-out", "failed": "failure", "error": "error"}
    assert [child.tag for child in case] == [tags.get(status, "skipped")]
    marked = Report(0, results=[result], notes=[f"<q>{text}"])
    assert b"<q>" not in page(marked, "cpu").encode()


@pytest.mark.parametrize("op", ["a b", "$(touch x)`y`", "it's\na\t\\n", "é\x1b[2J", "\udcff\n"])
def test_a_replay_command_gives_the_shell_the_same_words(op, tmp_path):
    command = replay_command(Path("-c"), op, None)
    assert command.isprintable()
    script = f"opfuzz() {{ printf '%s\\0' \"$@\"; }}; {command}"
    words = subprocess.check_output(["bash", "-c", script], cwd=tmp_path).split(b"\0")[:-1]
    assert words == [b"replay", b"./-c", b"--op", os.fsencode(op)]
    assert op.isprintable() == (shlex.quote(op) in command)


@given(st.lists(st.integers(1, 150), min_size=1, max_size=2), st.integers(0, 9))
def test_a_heat_map_counts_every_wrong_element_once(shape, seed):
    wrong = torch.rand(shape, generator=torch.Generator().manual_seed(seed)) < 0.1
    wrong.view(-1)[-1] = True
    heat = heat_of(Finding("reference", "out", Kind("values"), ""), wrong)
    assert sum(map(sum, heat.wrong)) == wrong.sum() and heat.columns[1] == shape[-1] - 1
    assert heat.wrong[0][0] == torch.atleast_2d(wrong)[: heat.steps[0], : heat.steps[1]].sum()
