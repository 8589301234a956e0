"""Each option reaches the settings from wherever its row says that it can be given."""

import json
import sys
from pathlib import Path

import pytest

import opfuzz
from opfuzz._cli import main
from opfuzz._config.configure import settings_of
from opfuzz._config.option import FrontEnd
from opfuzz._config.options import OPTIONS

# By option: a value to give, and the setting that it must become. Switches need no entry.
VALUES = {
    "device": ("cuda:1", "cuda:1"),
    "timeout": ("1m30s", 90.0),
    "memory": (0.5, 2**29),
    "level": (0.01, 0.01),
    "seed": (-7, -7),
    "workers": (11, 11),
    "dtype": (["fp16", "bfloat16"], ("float16", "bfloat16")),
    "cases": (13, 13),
    "dim": (["N=1..4"], (("N", range(1, 5)),)),
    "time": (2.5, 2.5),
    "draws": (1e3, 1000),
    "shrink_time": ("500ms", 0.5),
    "corpus": ("saved", Path("saved")),
    "json": ("a.json", Path("a.json")),
    "junit": ("a.xml", Path("a.xml")),
    "html": ("a.html", Path("a.html")),
    "fail_on": (["Inconclusive", "known"], ("inconclusive", "known")),
    "allow": (["extreme"], ("extreme",)),
} | {name: (True, True) for name, option in OPTIONS.items() if option.kind is bool}
FIELDS = {"dtype": "dtypes", "dim": "limits"}


def flags(options, prefix):
    for name, value in options.items():
        flag = prefix + name.replace("_", "-")
        for item in value if isinstance(value, list) else [value]:
            yield flag if item is True else f"{flag}={item}"


def by_command(options, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["opfuzz", "run", "softmax", *flags(options, "--")])
    with pytest.raises(SystemExit):
        main()


def by_project(options, monkeypatch):
    lines = [f"{name.replace('_', '-')} = {json.dumps(value)}" for name, value in options.items()]
    Path("pyproject.toml").write_text("\n".join(["[tool.opfuzz]", *lines]))
    by_command({}, monkeypatch)


def by_pytest(options, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    plugin = ["-p", "opfuzz._plugin", "--assert=plain", "-s", "--opfuzz"]
    pytest.main([*plugin, *flags(options, "--opfuzz-")])


def by_python(options, monkeypatch):
    if "dim" in options:
        options = {"dims": dict(text.split("=") for text in options["dim"])}
    with pytest.raises((opfuzz.OpfuzzError, TypeError)) as raised:
        opfuzz.fuzz(None, "softmax", **options)
    print(raised.value, file=sys.stderr)


WAYS = {
    FrontEnd.COMMAND: by_command,
    FrontEnd.PYTEST: by_pytest,
    FrontEnd.PROJECT: by_project,
    FrontEnd.PYTHON: by_python,
}


@pytest.fixture
def made(monkeypatch, tmp_path):
    """The settings that were made. Each run stops as soon as it has them."""
    made = []

    def stop(options):
        made.append(settings_of(options))
        raise opfuzz.OpfuzzError("stopped")

    for module in ("_cli.run", "_plugin.session", "_api.fuzzing"):
        __import__(f"opfuzz.{module}")
        monkeypatch.setattr(sys.modules[f"opfuzz.{module}"], "settings_of", stop)
    monkeypatch.chdir(tmp_path)
    return made


def setting(settings, name):
    return (vars(settings) | vars(settings.judging))[FIELDS.get(name, name)]


@pytest.mark.parametrize("front", WAYS, ids=lambda front: front.name)
@pytest.mark.parametrize("name", OPTIONS)
def test_an_option_is_taken_where_it_is_offered(name, front, made, monkeypatch, capsys):
    value, expected = VALUES[name]
    assert setting(settings_of({}), name) != expected
    needed = {"compile": True} if name == "static_shapes" else {}
    WAYS[front]({name: value} | needed, monkeypatch)
    if front in OPTIONS[name].fronts:
        assert [setting(settings, name) for settings in made] == [expected]
    else:
        assert made == [] and name in capsys.readouterr().err


def test_few_options_are_left_out_anywhere():
    missing = {name: ~o.fronts for name, o in OPTIONS.items() if o.fronts != FrontEnd.ALL}
    assert missing == {
        "dim": FrontEnd.PROJECT,
        "junit": FrontEnd.PYTEST,
        "verbose": FrontEnd.PYTHON,
    }


@pytest.mark.parametrize("front", WAYS, ids=lambda front: front.name)
@pytest.mark.parametrize("name", [name for name, option in OPTIONS.items() if option.span])
def test_a_number_out_of_range_is_refused_by_name(name, front, made, monkeypatch, capsys):
    WAYS[front]({name: 0}, monkeypatch)
    said = capsys.readouterr().err.replace("-", "_")
    words = "must be above 0" if OPTIONS[name].span[0] < 1 else "is not between"
    assert made == [] and name in said and words in said


def test_a_flag_overrules_the_project_and_a_budget_replaces_any_other(made, monkeypatch):
    by_project({"time": 5, "seed": 1, "strict": True, "tf32": True}, monkeypatch)
    by_command({"cases": 3, "seed": 2, "no_strict": True}, monkeypatch)
    found = {name: setting(made[1], name) for name in ("time", "cases", "seed", "strict", "tf32")}
    assert found == {"time": None, "cases": 3, "seed": 2, "strict": False, "tf32": True}
