"""Options of `fuzz()` take effect."""

import time
from unittest.mock import create_autospec
from xml.etree import ElementTree

import pytest
import torch

import opfuzz
from opfuzz._checks.sample import frequencies

COPY = {"reference": "x", "dtypes": ["float32"], "inputs": {"x": {"shape": [2], "range": "1..2"}}}
HERE = {"cases": 3, "seed": 0, "device": "cpu", "isolate": False}


@pytest.mark.parametrize("level", [0.1, 1e-100])
def test_the_level_reaches_the_test_of_frequencies(level, monkeypatch):
    coin = COPY | {"checks": {"sample": {"follows": "scipy.stats.bernoulli(0.5 + 0 * x)"}}}
    del coin["reference"]
    # How many draws an alarm takes depends on the clock, so the level itself is watched.
    check = create_autospec(frequencies.check, side_effect=frequencies.check)
    monkeypatch.setattr(frequencies, "check", check)
    options = HERE | {"level": level, "shrink_time": 0.01, "fail_fast": True}
    (failure,) = opfuzz.fuzz(lambda x: (torch.rand(2) < 0.8).float(), coin, **options).failures
    assert failure.check == "sample"
    assert {call.args[3] for call in check.call_args_list} == {level}


def test_memory():
    def hoards(x):
        hoard = torch.ones(2**26)
        time.sleep(1)
        return x * hoard[0]

    options = HERE | {"isolate": True, "workers": 1, "shrink_time": 0.1, "fail_fast": True}
    (failure,) = opfuzz.fuzz(hoards, COPY, memory=0.1, **options).failures
    assert failure.check == "crash" and "memory" in failure.message


@pytest.mark.parametrize("is_static", [False, True])
def test_static_shapes(is_static, monkeypatch):
    asked = set()

    def compile(function, dynamic, **others):
        asked.add(dynamic)
        return function

    monkeypatch.setattr(torch, "compile", compile)
    opfuzz.fuzz(torch.clone, COPY, compile=True, static_shapes=is_static, **HERE)
    assert asked == {not is_static}


def test_static_shapes_needs_compile():
    with pytest.raises(opfuzz.OpfuzzError, match="compile"):
        opfuzz.fuzz(torch.clone, COPY, static_shapes=True, **HERE)


@pytest.mark.parametrize("is_on", [False, True])
def test_reduced_precision(is_on):
    seen = set()

    def op(x):
        seen.add(torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction)
        return x.clone()

    opfuzz.fuzz(op, COPY, reduced_precision=is_on, **HERE).assert_passed()
    assert seen == {is_on}


@pytest.mark.parametrize(("fail_on", "tag"), [(None, "skipped"), ("inconclusive", "failure")])
def test_junit_follows_fail_on(fail_on, tag, tmp_path):
    idle = COPY | {"checks": dict.fromkeys(["reference", "gradient", "memory"], False)}
    opfuzz.fuzz(torch.clone, idle, junit=tmp_path / "run.xml", fail_on=fail_on, **HERE)
    (case,) = ElementTree.parse(tmp_path / "run.xml").iter("testcase")
    assert case[0].tag == tag


def test_fail_on_known():
    spec = COPY | {"op": "x + 1", "known": [{"check": "reference", "reason": "Off by one."}]}
    assert opfuzz.fuzz(None, spec, **HERE).passed
    report = opfuzz.fuzz(None, spec, fail_on=["known"], **HERE)
    assert [failure.check for failure in report.failures] == ["reference"]
    assert not report.passed
