import os
import sys
import tempfile
from importlib.metadata import entry_points
from pathlib import Path

import hypothesis
import pytest
import torch

# This checkout is what is tested, installed or not, also by commands that start in other folders.
ROOT = str(Path(__file__).resolve().parents[1])
sys.path.insert(0, ROOT)
paths = [ROOT, *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(map(os.path.abspath, paths)))
if not entry_points(group="pytest11", name="opfuzz"):
    pytest_plugins = os.environ["PYTEST_PLUGINS"] = "opfuzz._plugin"

os.environ.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", tempfile.gettempdir() + "/opfuzz-tests")
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")
torch.set_num_threads(1)
pytest.register_assert_rewrite("helpers")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


def pytest_addoption(parser):
    parser.addoption("--in-process", action="store_true", help="Skip tests that start opfuzz anew.")


def pytest_configure(config):
    def skip_at_a_new_process(event, arguments):
        if event == "os.fork" or (event == "subprocess.Popen" and sys.executable in arguments[1]):
            pytest.skip("starts a process")

    if config.getoption("in_process"):
        sys.addaudithook(skip_at_a_new_process)
