import pytest

from ..tiny import run, run_python


def test_this_environment_works(capsys):
    assert run("doctor") == 0
    report = capsys.readouterr().out
    assert "ok    AdaShiftResNet" in report
    assert "ok    kernels" in report
    assert "skip" not in report


@pytest.mark.parametrize(
    ("module", "remedy"),
    [("cv2", "opencv-python-headless"), ("torch", "pytorch.org"), ("ftfy", "ftfy regex")],
)
def test_a_broken_library_gets_its_remedy(tmp_path, module, remedy):
    (tmp_path / f"{module}.py").write_text("raise ImportError('cannot open shared object')")
    result = run_python("-m", "mmadashift", "doctor")
    assert result.returncode == 1
    assert "cannot open shared object" in result.stdout
    assert remedy in result.stdout
    assert "Traceback" not in result.stderr
