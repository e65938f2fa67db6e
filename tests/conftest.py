import sys

import pytest
import torch
from hypothesis import settings
from mmengine.registry import DefaultScope

from mmadashift.analysis.comparison import execution

from . import tiny

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    if hasattr(config, "workerinput"):
        # Two workers with torch's threads each would spin against one another.
        torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption("--download", action="store_true", help="run tests that use Hugging Face")
    parser.addoption("--slow", action="store_true", help="run the slow tests too")
    parser.addoption("--large", action="store_true", help="run tests that need 14 GB of memory")


def pytest_runtest_setup(item):
    for option in ("download", "large", "slow"):
        if item.get_closest_marker(option) and not item.config.getoption(option):
            pytest.skip(f"needs --{option}")
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    yield
    torch.use_deterministic_algorithms(False)
    DefaultScope._instance_dict.clear()


@pytest.fixture(scope="session")
def projects(tmp_path_factory):
    """A tiny config with its data for each task."""
    return {task: tiny.Project(task, tmp_path_factory.mktemp(task)) for task in tiny.TASKS}


@pytest.fixture(params=tiny.TASKS)
def project(request, projects):
    return projects[request.param]


@pytest.fixture
def started(monkeypatch):
    """Lists the commands of compare's runs, and trains them here, which saves the imports."""
    commands = []

    class InProcess:
        def __init__(self, arguments, stdout, stderr):
            commands.append(arguments)
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(sys, "stderr", stdout)
                self.returncode = tiny.run("train", *arguments[arguments.index("--launcher") + 2 :])

        def __enter__(self):
            return self

        def __exit__(self, *error):
            return False

        def terminate(self):
            return None

    monkeypatch.setattr(execution, "Popen", InProcess)
    return commands
