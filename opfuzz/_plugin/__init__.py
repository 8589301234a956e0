"""The pytest plugin. Every run of pytest imports this file, so it loads the rest on demand."""

import pytest

from opfuzz._config.option import FrontEnd, Option
from opfuzz._config.options import as_flag, checked, offered, overridden
from opfuzz._config.project import read_config, turns_pytest_on
from opfuzz._core.errors import OpfuzzError

_OPTIONS = {
    "op": Option(str, "OP", "Test this op in place of each spec's."),
    **offered(FrontEnd.PYTEST),
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("opfuzz", "fuzzing ops against their specs")
    group.addoption("--opfuzz", action="store_true", help="Collect specs and saved cases.")
    for name, option in _OPTIONS.items():
        flag, metavar, text = _flag(name), option.metavar, option.help
        if option.kind is bool:
            group.addoption(flag, action="store_true", default=None, help=text)
        elif option.kind is list:
            group.addoption(flag, action="append", metavar=metavar, help=text)
        else:
            group.addoption(flag, type=option.flag_type, metavar=metavar, help=text)


def pytest_configure(config: pytest.Config) -> None:
    starts = config.rootpath, config.invocation_params.dir
    if not (config.getoption("opfuzz") or any(map(turns_pytest_on, starts))):
        return
    from opfuzz._plugin.session import FuzzPlugin

    config.addinivalue_line("markers", "opfuzz: a spec in one dtype, or a saved case")
    given = {name: config.getoption(f"opfuzz_{name}") for name in _OPTIONS}
    try:
        configured = read_config(starts[0]) or read_config(starts[1])
        options = overridden(configured, checked(given, _flag, _OPTIONS))
        config.pluginmanager.register(FuzzPlugin(config, options), "opfuzz-session")
    except OpfuzzError as error:
        raise pytest.UsageError(str(error)) from None


def _flag(name: str) -> str:
    return as_flag(f"opfuzz_{name}")
