"""The pytest plugin. Every run of pytest imports this, so the rest waits until it is asked for."""

import pytest

from opfuzz._config import read_config, turns_pytest_on
from opfuzz._errors import OpfuzzError
from opfuzz._options import HELP, KINDS, TIMES, as_flag, checked, overridden

_HELP = {
    "op": "Test this op in place of each spec's.",
    "device": "auto, cpu, cuda or cuda:1.",
    "dtype": "Only this dtype. Repeatable.",
    "dim": "Narrow a dim, as in N=1..128. Repeatable.",
    "corpus": "Where cases are saved.",
    "json": "Also write a JSON report.",
    "html": "Also write an HTML page.",
    "fail_on": "Count this status, such as inconclusive, as a failure. Repeatable.",
    **HELP,
}
_KINDS = KINDS | {"op": str}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("opfuzz", "fuzzing ops against their specs")
    group.addoption("--opfuzz", action="store_true", help="Collect specs and saved cases.")
    for name, text in _HELP.items():
        kind = _KINDS[name]
        if kind is bool:
            group.addoption(_flag(name), action="store_true", default=None, help=text)
        else:
            action = "append" if kind is list else "store"
            read = str if kind is list or name in TIMES else kind
            group.addoption(_flag(name), action=action, type=read, metavar=name.upper(), help=text)


def pytest_configure(config: pytest.Config) -> None:
    starts = config.rootpath, config.invocation_params.dir
    if not (config.getoption("opfuzz") or any(map(turns_pytest_on, starts))):
        return
    from opfuzz._plugin.session import Fuzzing

    config.addinivalue_line("markers", "opfuzz: a spec in one dtype, or a saved case")
    given = {name: config.getoption(f"opfuzz_{name}") for name in _HELP}
    try:
        configured = read_config(starts[0]) or read_config(starts[1])
        options = overridden(configured, checked(given, _flag, _KINDS))
        config.pluginmanager.register(Fuzzing(config, options), "opfuzz-session")
    except OpfuzzError as error:
        raise pytest.UsageError(str(error)) from None


def _flag(name: str) -> str:
    return as_flag(f"opfuzz_{name}")
