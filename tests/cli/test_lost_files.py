"""No command destroys a file that it did not write."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from ..tiny import run

HOLDER = """
import os, pathlib, sys
from mmadashift.checkpoints.lock import sole_run_in
with sole_run_in(pathlib.Path("work")):
    if os.fork():  # The child stands for a loader's worker, which outlives a kill.
        print("locked", flush=True)
    sys.stdin.read()
"""


def test_a_config_in_its_own_work_folder_is_kept(projects, capsys):
    project, mine = projects["imagenet"], Path("exp1/my.py")
    mine.parent.mkdir()
    shutil.copy(project.config, mine)
    for flags in ([], ["--resume"]):
        assert run("train", mine, *project.arguments("exp1"), *flags) == 0
    assert mine.read_text() == project.config.read_text()
    assert sorted(path.name for path in mine.parent.glob("*.py")) == ["my-2.py", "my.py"]
    assert "predict exp1/best" in capsys.readouterr().out


def test_a_folder_has_one_run_and_the_lock_dies_with_it(projects, capsys):
    Path("work").mkdir()
    pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", HOLDER], **pipes) as holder:
        assert holder.stdout.readline() == b"locked\n"
        for flags in ([], ["--resume"]):
            assert projects["imagenet"].train(*flags) == 1
            assert f"Another run is training in {Path.cwd()}/work" in capsys.readouterr().err
        assert not [path for path in Path("work").glob("*.*") if path.name[0] != "."]
        holder.send_signal(signal.SIGKILL)
        holder.wait()
        assert projects["imagenet"].train() == 0


@pytest.mark.parametrize("place", ["val/n0", "train/new", "pictures"])
def test_no_picture_is_written_into_the_data(project, capsys, place):
    before = sorted(project.data.rglob("*"))
    Path("link").symlink_to(project.data)
    assert project.test(project.checkpoint, "--show-dir", f"link/{place}") == 1
    assert "lies in the data folder" in capsys.readouterr().err
    assert sorted(project.data.rglob("*")) == before


@pytest.mark.parametrize(
    ("command", "file"),
    [
        ("export", "out/a.onnx"),
        ("test", "out/a.pkl"),
        ("show", "out/000004_drawn.png"),
        ("predict", "out/000004.json"),
        ("predict", "out/000004_labels.png"),
    ],
)
def test_a_file_of_the_users_is_refused(projects, capsys, command, file):
    project = projects["kitti_materials"]
    model = [project.config, project.checkpoint]
    arguments = dict(
        export=["export", *model, file],
        test=["test", *model, *project.arguments("test"), "--out", file],
        show=["test", *model, *project.arguments("test"), "--show-dir", "out"],
        predict=["predict", *model, project.val_images[0], "--out-dir", "out"],
    )[command]
    Path("out").mkdir()
    Path(file).write_text("mine")
    assert run(*arguments) == 1
    assert f"{file} would be overwritten" in capsys.readouterr().err
    assert [path.read_text() for path in Path("out").iterdir()] == ["mine"]


def test_predict_replaces_its_own_results(projects):
    project = projects["imagenet"]
    scores = []
    for model in ([project.checkpoint], [project.relu_checkpoint, "--activation", "relu"]):
        assert run("predict", project.config, model[0], project.val_images[0], *model[1:]) == 0
        scores.append(json.loads(Path("predictions/0.json").read_text())["top_classes"])
    assert scores[0] != scores[1]


@pytest.mark.parametrize("folder", ["file", "file/below"])
@pytest.mark.parametrize("command", ["predict", "visualize", "check-data", "benchmark", "train"])
def test_a_file_in_the_place_of_a_folder_is_named(projects, capsys, command, folder):
    project = projects["imagenet"]
    on_image = [project.config, project.checkpoint, project.val_images[0], "--out-dir"]
    arguments = {
        "check-data": [project.config, "--data-root", project.data, "--out-dir"],
        "benchmark": ["--site", 1, 2, 3, 3, "--out-dir"],
        "train": [project.config, "--data-root", project.data, "--work-dir"],
    }.get(command, on_image)
    Path("file").write_text("mine")
    assert run(command, *arguments, folder) == 1
    assert "error: file is a file, and a folder is needed" in capsys.readouterr().err


def test_best_pth_is_the_best_checkpoint_unless_it_is_the_users(projects):
    project = projects["imagenet"]
    (best,) = project.checkpoint.parent.glob("best_*.pth")
    assert best.with_name("best.pth").samefile(best)
    Path("work").mkdir()
    Path("work/best.pth").write_text("mine")
    assert project.train("--epochs", 1) == 0
    assert Path("work/best.pth").read_text() == "mine"
