"""A spec means what its author typed, or its message gives a form that does."""

import re
from datetime import timedelta

import pytest
import torch
from helpers import cases_of, first_failure, opfuzz, spec_of, write
from hypothesis import given
from hypothesis import strategies as st

from opfuzz._api.options import checked_options
from opfuzz._api.targets import target_of
from opfuzz._config.options import checked
from opfuzz._config.project import read_config
from opfuzz._config.settings import Judging, Settings
from opfuzz._core.errors import OpfuzzError, SpecError
from opfuzz._core.results import Report, Result, Started, Target
from opfuzz._load.load import load_spec
from opfuzz._report.screen import Screen
from opfuzz._report.terminal import RunPrinter
from opfuzz._spec.limits import read_limits
from opfuzz._spec.readback import domains_line

# Specs with a slot for the value of D, each in YAML's block style and in its flow style.
PLACES = {
    "dim": (
        "op: x\ndims:\n  N: 1..64\n  D: %s\ninputs: {x: {shape: [D]}}",
        "op: x\ndims: {N: 1..64, D: %s}\ninputs: {x: {shape: [D]}}",
    ),
    "scalar": (
        "op: x\ndims: {N: 1..64}\ninputs:\n  D: %s\n  x: {shape: [N]}",
        "op: x\ndims: {N: 1..64}\ninputs: {D: %s, x: {shape: [N]}}",
    ),
    **{
        key: (
            f"op: D\ndims: {{N: 1..64}}\ninputs:\n  D:\n    {key}: %s\n    {other}",
            f"op: D\ndims: {{N: 1..64}}\ninputs: {{D: {{{key}: %s, {other}}}}}",
        )
        for key, other in (("range", "shape: []"), ("also", "shape: []"), ("shape", "grad: no"))
    },
}

# Where it is typed, what is typed, and how it is read.
READ = [
    ("dim", "1..2^12", "1..4096"),
    ("dim", "2^4..2 ^ 12 - 1", "16..4095"),
    ("dim", "[2^4, 3 * 10^2]", "16 or 300"),
    ("dim", "1..2¹²", "1..4096"),
    ("dim", "[1..64]", "1..64"),
    ("dim", "(1..64)", "1..64"),
    ("dim", "[1, 40]", "1 or 40"),
    ("dim", "[64,128,256]", "64 or 128 or 256"),
    ("dim", "[32,768]", "32 or 768"),
    ("dim", "[1,2,4, 8,16,32]", "1 or 2 or 4 or 8 or 16 or 32"),
    ("dim", "16, 32", "16 or 32"),
    ("dim", "001..064", "1..64"),
    ("dim", "N-1", "N-1"),
    ("dim", "64-N", "64-N"),
    ("dim", "2 \N{MULTIPLICATION SIGN} N", "2 * N"),
    ("dim", "N ^ 1", "N ^ 1"),
    ("scalar", "10^-3", "0.001"),
    ("scalar", "1e-5", "1e-05"),
    ("scalar", "1e-05", "1e-05"),
    ("scalar", "2**31 - 1", "2147483647"),
    ("scalar", "-2^31-1", "-2147483649"),
    ("scalar", "1-1e-3", "0.999"),
    ("scalar", "1 - N", "1 - N"),
    ("scalar", "0xF0 ^ 0x0F", "255"),
    ("scalar", "1 | 4", "5"),
    ("scalar", "\N{EN DASH}1..1", "-1..1"),
    ("scalar", "[0.1..0.9]", "0.1..0.9"),
    ("scalar", "[no, yes]", "False or True"),
    ("scalar", "[On, OFF, null]", "True or False or None"),
    ("scalar", "off", "False"),
    ("scalar", "[[no, yes], [yes, yes]]", "(False, True) or (True, True)"),
    ("scalar", "[none, mean, sum]", "'none' or 'mean' or 'sum'"),
    ("scalar", "[on, off, auto]", "'on' or 'off' or 'auto'"),
    ("scalar", "['no', 'yes']", "'no' or 'yes'"),
    ("scalar", "[“no”, “2^12”]", "'no' or '2^12'"),
    ("scalar", "[['2^3', '007']]", "('2^3', '007')"),
    ("scalar", "[[0,1, 0,1]]", "(0, 1, 0, 1)"),
    ("scalar", "3, 3", "(3, 3)"),
    ("range", "-2^15..2^15 - 1", "[] in -32768..32767"),
    ("range", "[0..1-1e-3]", "[] in 0..0.999"),
    ("range", "[0, 10^3]", "[] in 0..1000"),
    ("range", "0..\N{INFINITY}", "[] in 0..inf"),
    ("also", "[2^12, -2**31 - 1]", "[] or 4096 or -2147483649"),
    ("also", "inf, nan", "[] or inf or nan"),
    ("shape", "[N, 2^7]", "[N, 128]"),
    ("shape", "N, 8", "[N, 8]"),
    ("shape", "(N, 8)", "[N, 8]"),
    ("shape", "[3,224,224]", "[3, 224, 224]"),
    ("shape", "[\N{HORIZONTAL ELLIPSIS}, N]", "[..., N]"),
]
# The same for forms that are refused, and read so once the advice is followed.
ADVISED = [
    *[
        ("dim", typed, "1..64")
        for typed in ("1-64", "1 - 64", "1\N{EN DASH}64", "[1-64]", "1...64", "1 to 64", "1:64")
    ],
    *[("dim", typed, "1..64") for typed in ("range(1, 65)", "1..=64", "1-2^6", "1~64")],
    *[("dim", typed, "1..1024") for typed in ("1..1,024", "1..1k", "1..1.024", "1-1,024")],
    *[("dim", typed, "16 or 32") for typed in ("16 or 32", "16 | 32", "(16, 32)")],
    ("dim", "1..10,000", "1..10000"),
    ("dim", "1..65,536", "1..65536"),
    ("dim", "1,500", "1500"),
    ("dim", "[1,024]", "1024"),
    ("dim", "[1,000]", "1000"),
    ("dim", "[65,536]", "65536"),
    ("dim", "[256,512,1,024]", "256 or 512 or 1024"),
    ("dim", "[512, 16,384]", "512 or 16384"),
    ("dim", "[1,500, 2,500]", "1500 or 2500"),
    ("dim", "1-N", "1..N"),
    ("dim", "range(N)", "0..N - 1"),
    ("dim", "N:128", "N..128"),
    ("dim", "N^2", "N**2"),
    ("dim", "3^4", "81"),
    ("dim", "4N", "4 * N"),
    ("scalar", "0.1-0.9", "0.1..0.9"),
    ("scalar", "1e-5-1e-3", "1e-05..0.001"),
    ("scalar", "-1 - 1", "-1..1"),
    ("scalar", "0-N-1", "0..N-1"),
    ("scalar", ".1-.9", "0.1..0.9"),
    ("scalar", "-inf-inf", "-inf..inf"),
    ("scalar", "yes/no", "True or False"),
    ("scalar", "0,5", "0.5"),
    ("scalar", "0,1..0,9", "0.1..0.9"),
    ("scalar", "[0,5, 1,5]", "0.5 or 1.5"),
    ("scalar", "65,536", "65536"),
    ("scalar", "50%", "0.5"),
    ("scalar", "1e-5, 1e-6", "1e-05 or 1e-06"),
    ("scalar", "mean, sum", "'mean' or 'sum'"),
    ("scalar", "no, yes", "False or True"),
    ("scalar", "False or True", "False or True"),
    ("scalar", "[off, 0.5]", "False or 0.5"),
    ("scalar", "ij,jk->ik", "'ij,jk->ik'"),
    ("range", "0.1-0.9", "[] in 0.1..0.9"),
    ("range", "0-N", "[] in 0..N"),
    ("range", "(0, 1)", "[] in 0..1"),
    ("range", "-1 to 1", "[] in -1..1"),
    ("also", "[1,024]", "[] or 1024"),
    ("shape", "[N, 4,096]", "[N, 4096]"),
]
# Forms with no single fix, and a part of their message.
REFUSED = [
    ("dim", "[1..8, 16]", "List each value"),
    ("dim", "1..8, 16", "give one range"),
    ("dim", "16 32", "a list like [16, 32]"),
    ("dim", "1..64 step 8", "a range like 1..64"),
    ("dim", "{min: 1, max: 64}", "a range such as 1..64"),
    ("dim", "[1, 2, ..., 64]", "List each value"),
    ("scalar", "1,5", "One number is `1.5`"),
    ("scalar", "cuda:0", "Text needs quotes"),
    ("scalar", "1x10^-3", "2**12 or 1e-3"),
    ("scalar", "[y, n]", "[false, true]"),
    ("also", "[1-5]", "List each value"),
    ("shape", "[1..64]", "give the range to a dim"),
    ("shape", "[N, 1-64]", "give the range to a dim"),
]


def reading(text):
    return re.search(r"\bD ([^;]*)", domains_line(spec_of(text)))[1]


def message_for(text):
    with pytest.raises(SpecError) as caught:
        spec_of(text)
    message = str(caught.value)
    assert re.search(r"spec\.yaml:\d+: ", message) and not re.search("\n|octal", message)
    return message


def with_advice(text, message):
    old, new = re.search(r"`(.*?)`.* Write `(.*?)`", message).groups()
    assert old in text
    return new.join(text.rsplit(old, 1))


@pytest.mark.parametrize(("place", "typed", "meant"), READ)
def test_read_as_meant(place, typed, meant):
    assert [reading(form % typed) for form in PLACES[place]] == [meant] * 2


@pytest.mark.parametrize(("place", "typed", "meant"), ADVISED)
def test_the_advice_gives_what_was_meant(place, typed, meant):
    for text in (form % typed for form in PLACES[place]):
        assert reading(with_advice(text, message_for(text))) == meant


@pytest.mark.parametrize(("place", "typed", "words"), REFUSED)
def test_the_message_shows_the_forms(place, typed, words):
    assert all(words in message_for(form % typed) for form in PLACES[place])


@given(
    st.integers(0, 99),
    st.integers(100, 99_999),
    st.sampled_from(["..", " .. ", "-", " - ", "\N{EN DASH}", "...", " to ", ":"]),
    st.sampled_from(["{}", "{:,}", "{:_}", "{:06}"]),
    st.sampled_from([*PLACES["dim"], *PLACES["scalar"]]),
)
def test_no_spelling_of_a_range_is_misread(low, high, between, digits, form):
    text = form % f"{low}{between}{digits.format(high)}"
    try:
        spec_of(text)
    except SpecError as error:
        text = with_advice(text, str(error))
    assert reading(text) == f"{low}..{high}"


X = "inputs: {x: {shape: [4], dtype: int64}}\n"


def test_lists_of_words_and_invariants_need_no_brackets():
    spec = spec_of(f"""op: x\n{X}dtypes: float16, float32\nallow: imprecise extreme
accuracy: tf32, reduced_precision\ninvariants: close(out, x), out.max() < 9
known: [{{reason: slow, and wrong, check: reference, gradient, dtypes: fp16, bf16}}]""")
    assert (spec.dtypes, spec.allow) == (("float16", "float32"), ("imprecise", "extreme"))
    assert spec.accuracy.tf32 and spec.accuracy.reduced_precision
    assert [each.text for each in spec.invariants] == ["close(out, x)", "out.max() < 9"]
    (known,) = spec.known
    assert (known.reason, known.checks) == ("slow, and wrong", ("reference", "gradient"))


def test_powers_in_accuracy_and_rate():
    text = "accuracy: {relative: 2^-8}\nchecks: {sample: {weights: x, rate: 10^-7, top_k: 2^3}}"
    spec = spec_of(f"op: x\n{X}{text}")
    sample = spec.checks["sample"]
    assert (spec.accuracy.relative, sample["rate"]) == (2**-8, 1e-7)
    assert sample["top_k"].evaluate({}) == 8


@pytest.mark.parametrize("op", ["x ^ 12", "x^x^x", "x % 2 ^ 5", "2 ^ x", "x >> 2 ^ 3", "x % 2^1"])
def test_an_exclusive_or_in_code_stays_one(op):
    assert spec_of(f"op: {op}\n{X}").op({"x": 7}) == eval(op, {"x": 7})


def test_an_exclusive_or_of_flags_stays_one():
    spec = spec_of("op: x\ninputs: {x: {shape: [1]}, a: [no, yes], b: [no, yes], c: a ^ b}")
    assert all(c.inputs["c"] == (c.inputs["a"] != c.inputs["b"]) for c in cases_of(spec, count=20))


@pytest.mark.parametrize("op", ["x < 2^12", "x < 2 ^ 12", "(x ^ 1) < 10^3"])
def test_a_power_in_code_gets_advice(op):
    text = f"op: {op}\n{X}"
    assert spec_of(with_advice(text, message_for(text))).op({"x": 100}) is True


def test_words_that_the_code_quotes_or_python_gives_stay_text():
    assert (
        reading("op: x * (D == 'on')\ninputs: {x: {shape: [1]}, D: [on, off]}") == "'on' or 'off'"
    )
    target = target_of(None, {"op": "x", "inputs": {"x": {"shape": [1]}, "D": ["on", "off"]}})
    assert load_spec(target.path, given=target.given).inputs["D"].options == ("on", "off")


@pytest.mark.parametrize("end", ["---", "...", "--- # the end\n", "...\n---\n"])
def test_a_trailing_document_marker_is_ignored(end):
    assert spec_of(f"---\nop: -x\n{X}{end}").op.text == "-x"


def test_a_second_document_is_not_dropped():
    assert ":3: '---' starts a second spec" in message_for(f"op: x\n{X}---\n\ndtypes: [int8]")


def test_names_that_python_normalises_and_curly_quotes():
    mu = "\N{MICRO SIGN}"
    ell = "\N{SCRIPT SMALL L}"
    text = f"""op: torch.div({mu}, {ell}, rounding_mode=“floor”)
reference: "lambda {mu}: ({mu} / {ell}).floor()"\ndims: {{{ell}: [2], K: 1..{ell}}}
inputs: {{{mu}: {{shape: [K], range: 2..3}}}}"""
    spec = spec_of(text)
    assert spec.op({mu: torch.tensor(5.0), ell: 2}) == 2
    assert not first_failure(spec, count=4)
    assert "the same name" in message_for(text.replace("K", "\N{GREEK SMALL LETTER MU}"))


@pytest.mark.parametrize(
    "line",
    [
        "  y: {shape: [x.shape[0], 2]}",
        "  y: {shape: [2], range: 0..x.shape[0], also: [9]}",
        "  y: {shape: x.shape[:1]}",
        "invariants: [out[0] == x[0]]",
        "invariants: [close(out, x)]",
    ],
)
def test_advice_to_quote_works(line):
    text = f"op: x\ninputs:\n  x: {{shape: [4]}}\n{line}"
    quoted = re.search(r'[Qq]uote [^:]*: (".*")', message_for(text))[1]
    assert not first_failure(text.replace(quoted[1:-1], quoted), count=4)


@pytest.mark.parametrize(
    ("text", "old", "pattern"),
    [
        (f"op: x\n{X}dims: {{B: 2, N:1..4}}", "N:1..4", "colon: (.*)"),
        (f"op: x\n{X}atol: 1e-3", "atol: 1e-3", "give '(.*)'"),
        ("op: out + 1\ninputs: {out: {shape: [4]}}", "out", "Use '(.*)' instead"),
        (f"op: neg\n{X}", "neg", "callable as (.*?),"),
        (f"op: x\n{X}dims: {{N: 1..9 / 2}}", "/", "Use (.*) to"),
        (f"```yaml\nop: x\n{X}```", "```.*", "Remove ()Markdown"),
    ],
)
def test_other_advice_works(text, old, pattern):
    assert not first_failure(re.sub(old, re.search(pattern, message_for(text))[1], text), count=2)


@pytest.mark.parametrize(
    ("typed", "sizes"),
    [("1..2^12", range(1, 4097)), ("96,192", (96, 192)), ("[2**4, 8]", (8, 16)), ("064", (64,))],
)
def test_the_dim_flag(typed, sizes):
    assert read_limits([f"N={typed}"]) == (("N", sizes),)


@pytest.mark.parametrize(
    ("typed", "sizes"),
    [("1-64", range(1, 65)), ("1..1,024", range(1, 1025)), ("1,024", (1024,)), ("4k", (4096,))],
)
def test_advice_on_the_dim_flag_works(typed, sizes):
    with pytest.raises(OpfuzzError, match=f"--dim N={typed}: ") as caught:
        read_limits([f"N={typed}"])
    assert read_limits([with_advice(f"N={typed}", str(caught.value))]) == (("N", sizes),)


def test_a_python_list_of_sizes_is_not_read_as_one_number():
    assert read_limits(checked_options({"dims": {"N": [65, 536]}})["dim"]) == (("N", (65, 536)),)


@pytest.mark.parametrize(
    ("time", "seconds"),
    [
        *[("10s", 10), ("5m", 300), ("1h", 3600), ("1m30s", 90), ("500ms", 0.5), ("1e3", 1000)],
        *[("1.5 hours", 5400), ("2 min 5 sec", 125), (timedelta(minutes=2), 120), (7, 7)],
    ],
)
def test_durations_with_units(time, seconds):
    names = "time", "timeout", "shrink_time"
    assert checked(dict.fromkeys(names, time)) == dict.fromkeys(names, seconds)


@pytest.mark.parametrize("time", ["", "5 months", "1m30", "1:30", "-5s", "0s", "1,5m", "nan"])
def test_invalid_times_are_refused(time):
    with pytest.raises(OpfuzzError, match="--timeout"):
        checked({"timeout": time})


def test_a_time_in_the_settings(tmp_path):
    write(tmp_path / "pyproject.toml", '[tool.opfuzz]\nshrink-time = "2m"')
    assert read_config(tmp_path)["shrink_time"] == 120


def test_a_run_says_how_it_read_the_spec(tmp_path):
    inputs = "inputs: {x: {shape: [B, N], range: -1..1}, causal: [no, yes]}"
    write(tmp_path / "s.yaml", f"op: x\ndims: {{B: [1, 40], N: 1..2^12}}\n{inputs}\ndtypes: fp32")
    ran = opfuzz(tmp_path, "run", "s.yaml", "--workers", 1, "--cases", 2, "--timeout", "1m")
    assert ran.out.splitlines()[1] == (
        "  s: B 1 or 40; N 1..4096; x [B, N] in -1..1; causal False or True"
    )


@pytest.mark.parametrize(("verbose", "lines"), [(False, 0), (True, 9)])
def test_a_large_run_says_it_only_if_asked(tmp_path, capsys, monkeypatch, verbose, lines):
    paths = [tmp_path / f"s{number}.yaml" for number in range(9)]
    results = [Result(Target(path), "float32") for path in paths]
    report = Report(0, results=results, domains=dict.fromkeys(paths, "N 1..4"))
    monkeypatch.setattr("opfuzz._report.terminal.device_line", lambda environment: "cpu")
    RunPrinter(Screen(), Settings(Judging(), 0, verbose=verbose), report).show(Started(report))
    assert capsys.readouterr().out.count("N 1..4") == lines
