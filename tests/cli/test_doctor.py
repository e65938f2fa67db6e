from importlib.metadata import metadata

import pytest
from packaging.specifiers import SpecifierSet

from mmadashift.analysis.environment import CHECKS

from ..sampling import slow
from ..tiny import run, run_python


def test_this_environment_works(capsys):
    assert run("doctor") == 0
    report = capsys.readouterr().out
    assert "ok    AdaShiftResNet" in report
    assert "ok    kernels" in report
    assert "skip" not in report


@pytest.mark.parametrize("minor", range(9, 16))
def test_it_approves_the_pythons_that_the_metadata_names(minor, monkeypatch, capsys):
    is_named = f"3.{minor}" in SpecifierSet(metadata("mmadashift")["Requires-Python"])
    monkeypatch.setattr("mmadashift.cli.doctor.CHECKS", CHECKS[:1])
    monkeypatch.setattr("platform.python_version", lambda: f"3.{minor}.1")
    assert (run("doctor") == 0) == is_named
    assert ("use Python 3.10 to 3.13" in capsys.readouterr().out) != is_named


@pytest.mark.parametrize(
    ("module", "remedy"),
    [
        ("cv2", "opencv-python-headless"),
        ("torch", "pytorch.org"),
        slow("ftfy", "ftfy regex"),
    ],
)
def test_a_broken_library_gets_its_remedy(tmp_path, module, remedy):
    (tmp_path / f"{module}.py").write_text("raise ImportError('cannot open shared object')")
    result = run_python("-m", "mmadashift", "doctor")
    assert result.returncode == 1
    assert "cannot open shared object" in result.stdout
    assert remedy in result.stdout
    assert "Traceback" not in result.stderr
