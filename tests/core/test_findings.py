"""Findings cross processes and are saved, and their words must arrive as plain text."""

import copy
import json
import pickle
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opfuzz._core.findings import Finding, Kind, Severity, failing_and_allowed

MEMBERS = list(Kind)
# A crash's kind is the name of its signal, and a saved case may hold any text.
words = st.sampled_from([*map(str, Kind), "SIGSEGV", "VALUES", "name", "value", ""]) | st.text()
findings = st.builds(
    Finding,
    check=st.sampled_from(["reference", "gradient", "rows"]),
    subject=st.sampled_from(["out", "x.grad"]),
    kind=words.map(Kind),
    message=st.text(max_size=5),
    known=st.sampled_from([None, "a reason"]),
    severity=st.sampled_from(Severity),
)


@given(words)
def test_a_kind_is_its_word(word):
    kind = Kind(word)
    assert isinstance(kind, Kind) and kind == word == Kind(word) and kind in {word}
    assert str(kind) == f"{kind}" == kind.value == word
    assert json.dumps({kind: kind}) == json.dumps({word: word})


@given(words, words)
def test_kinds_are_equal_only_if_their_words_are(one, other):
    assert (Kind(one) == Kind(other)) == (one == other)
    assert list(Kind) == MEMBERS


@given(words, st.integers(0, pickle.HIGHEST_PROTOCOL))
def test_a_kind_survives_pickling_and_copying(word, protocol):
    for again in (pickle.loads(pickle.dumps(Kind(word), protocol)), copy.deepcopy(Kind(word))):
        assert isinstance(again, Kind) and again == word


@pytest.mark.parametrize("kind", Kind)
def test_a_known_word_gives_the_member_itself(kind):
    assert Kind(str(kind)) is kind and pickle.loads(pickle.dumps(kind)) is kind


def test_an_unknown_word_has_no_meaning():
    finding = Finding("sample", "out", Kind("SIGSEGV"), "")
    assert not (finding.is_mismatch or finding.is_numerical or finding.is_statistical)


@given(findings)
def test_a_finding_survives_pickling(finding):
    assert pickle.loads(pickle.dumps(finding)) == finding


@given(words)
def test_the_identity_prints_as_plain_strings(word):
    """A saved case is named after this text."""
    finding = Finding("reference", "out", Kind(word), "a message", severity=Severity.EXTREME)
    assert repr(finding.identity) == repr(("reference", "out", word))


@given(findings, st.sampled_from(Severity))
def test_a_finding_covers_itself_at_any_milder_severity(finding, severity):
    other = replace(finding, severity=severity, message="other words")
    assert (other.graded_identity in finding.covers) == (not other.outranks(finding))


@given(st.lists(findings, max_size=6), st.sets(st.sampled_from(["imprecise", "extreme"])))
def test_each_new_finding_either_fails_or_is_allowed(found, allow):
    failing, allowed = failing_and_allowed(found, allow)
    assert sorted(map(id, failing + allowed)) == sorted(id(f) for f in found if not f.known)
    assert {f.severity for f in allowed} <= allow and not {f.severity for f in failing} & allow
    order = ["wrong", "imprecise", "extreme"]
    assert failing == sorted(failing, key=lambda f: order.index(f.severity))
    assert sum(map(len, failing_and_allowed(found, allow, report_known=True))) == len(found)
