import gc
import sys
from functools import cache

import pytest
import torch
from hypothesis import settings
from mmengine.registry import DefaultScope
from mmengine.utils.dl_utils import collect_env

from mmadashift.analysis.comparison import execution
from mmadashift.ops.fused import dispatch

from . import sampling, tiny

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


@pytest.hookimpl(tryfirst=True)  # Before -m selects.
def pytest_collection_modifyitems(config, items):
    sampling.mark_the_rest_slow(items)
    if not config.getoption("slow"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


def pytest_runtest_setup(item):
    for option in ("download", "large"):
        if item.get_closest_marker(option) and not item.config.getoption(option):
            pytest.skip(f"needs --{option}")
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session", autouse=True)
def quick_runner():
    """Two chores of mmengine that take longer than a tiny run. New processes still do them."""
    with pytest.MonkeyPatch.context() as patch:
        # It lays out the config's text again for each log and checkpoint.
        patch.setattr("mmengine.config.config.FormatCode", lambda text, **_: (text, False))
        patch.setattr("mmengine.runner.runner.collect_env", cache(collect_env))
        yield


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    # Each data set collects garbage, which must not mean a walk through every library's objects.
    gc.collect()
    gc.freeze()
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
def on_kernels(monkeypatch):
    """Fails a test in which no site ran fused, as the plain path would pass it just as well."""
    if not torch.cuda.is_available():
        pytest.importorskip("numba")
    run, calls = dispatch.run_fused, []
    monkeypatch.setattr(dispatch, "run_fused", lambda *given: calls.append(1) or run(*given))
    yield
    assert calls, "the fused path did not run"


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
            if self.returncode == 130:  # A real Ctrl-C reaches both processes.
                raise KeyboardInterrupt

        def __enter__(self):
            return self

        def __exit__(self, *error):
            return False

        def terminate(self):
            return None

    monkeypatch.setattr(execution, "Popen", InProcess)
    return commands
