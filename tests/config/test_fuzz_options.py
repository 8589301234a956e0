"""Options of `fuzz()` take effect."""

import re
import time
from xml.etree import ElementTree

import pytest
import torch

import opfuzz

COPY = {"reference": "x", "dtypes": ["float32"], "inputs": {"x": {"shape": [2], "range": "1..2"}}}
HERE = {"cases": 3, "seed": 0, "device": "cpu", "isolate": False}


def test_a_lower_level_needs_more_draws_to_raise_an_alarm():
    coin = COPY | {"checks": {"sample": {"follows": "scipy.stats.bernoulli(0.5 + 0 * x)"}}}
    del coin["reference"]

    def draws(level):
        options = HERE | {"level": level, "shrink_time": 0.01, "fail_fast": True}
        (failure,) = opfuzz.fuzz(lambda x: (torch.rand(2) < 0.8).float(), coin, **options).failures
        return int(re.search(r"of ([\d,]+) draws", failure.message)[1].replace(",", ""))

    assert draws(1e-100) > draws(0.1)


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
