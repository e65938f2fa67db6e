"""Each way to install gives a working command in another folder, with the configs."""

import shutil
import site
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from .tiny import ROOT, run_python

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (ROOT / "setup.py").exists(), reason="needs the sources"),
]
SOURCES = """mmadashift mmadashift_startup configs tools mmadashift.pth model-index.yml setup.py
pyproject.toml MANIFEST.in README.md CHANGELOG.md LICENSE"""


def call(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-2000:]
    return result.stdout


@pytest.fixture
def clone(tmp_path):
    clone = tmp_path / "clone"
    clone.mkdir()
    for name in SOURCES.split():
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, clone / name)
    return clone


def build(clone, kind):
    result = run_python("-m", "build", "--no-isolation", f"--{kind}", cwd=clone)
    assert result.returncode == 0, result.stderr
    (file,) = (clone / "dist").iterdir()
    return file


def committed(clone):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "."], [*author, "commit", "--message=all"]):
        call("git", *command, cwd=clone)
    return f"git+{clone.as_uri()}"


@pytest.mark.parametrize("way", ["wheel", "sdist", "git", "editable"])
def test_an_install_has_the_command_the_configs_and_the_prefix(way, clone, tmp_path):
    call(sys.executable, "-m", "venv", "--without-pip", "env")
    python, (packages,) = tmp_path / "env/bin/python", tmp_path.glob("env/lib/*/site-packages")
    # It borrows the libraries. Python reads no .pth file there, so not our own install either.
    (packages / "libraries.pth").write_text("\n".join(site.getsitepackages()))
    if way == "editable":
        what = ["--editable", clone]
    else:
        what = [committed(clone) if way == "git" else build(clone, way)]
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    call(python, "-m", "pip", "install", *options, *what)
    if way != "editable":
        shutil.rmtree(clone)

    Path("elsewhere").mkdir()
    home = clone if way == "editable" else packages / "mmadashift/.mim"
    assert f"They are in {home}/configs" in call(
        python.with_name("mmadashift"), "list", cwd="elsewhere"
    )
    assert (home / "tools/train.py").is_file()
    Path("elsewhere/mine.py").write_text("_base_ = 'mmadashift::retinanet_adashift_b.py'")
    code = """
from mmengine import Config
print(Config.fromfile("mine.py").model.backbone.type)
from importlib.resources import files
assert (files("mmadashift") / "analysis/comparison/page.html").is_file()
assert (files("mmadashift") / "py.typed").is_file()
"""
    assert call(python, "-c", code, cwd="elsewhere") == "AdaShiftResNet\n"


def test_a_wheel_has_nothing_of_an_earlier_build(clone):
    left = clone / "build/lib/mmadashift/removed.py"
    left.parent.mkdir(parents=True)
    left.touch()
    names = zipfile.ZipFile(build(clone, "wheel")).namelist()
    assert "mmadashift/errors.py" in names
    assert "mmadashift/removed.py" not in names
