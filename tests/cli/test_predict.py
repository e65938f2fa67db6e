"""`predict` on folders, patterns and videos."""

import json
import os
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import mmadashift

from ..tiny import run, run_python, write_video


def place(project, *names):
    for name in map(Path, names):
        name.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(project.val_images[0], name)


def sources(folder="predictions"):
    files = Path(folder).rglob("*.json")
    return {str(p.relative_to(folder)): json.loads(p.read_text())["image"] for p in files}


def read_video(name):
    capture = cv2.VideoCapture(name)
    frames = [capture.read()[1] for _ in range(int(capture.get(cv2.CAP_PROP_FRAME_COUNT)))]
    return [frame[..., ::-1] for frame in frames], capture.get(cv2.CAP_PROP_FPS)


def test_nested_folders_keep_their_layout_and_a_second_run_skips_the_results(projects):
    project = projects["imagenet"]
    place(project, "a.jpg", "day/a.jpg", "day/late/a.JPG", ".cache/a.jpg", "day/._a.jpg")
    for _ in range(2):
        assert run("predict", project.checkpoint, ".") == 0
        assert sources() == {
            "a.json": "a.jpg",
            "day/a.json": "day/a.jpg",
            "day/late/a.json": "day/late/a.JPG",
        }


def test_patterns_and_names_that_look_like_them(projects):
    project = projects["imagenet"]
    place(project, "in/x/a.jpg", "in/y/a.jpg", "in/y/b.png", "c[1].jpg", "c1.jpg")
    inputs = ["in/**/*.jpg", "--score-thr", "0.5", "c[1].jpg", "in/x/a.jpg"]
    assert run("predict", project.checkpoint, *inputs) == 0
    assert sources() == {
        "x/a.json": "in/x/a.jpg",
        "y/a.json": "in/y/a.jpg",
        "c[1].json": "c[1].jpg",
    }


def test_bad_files_are_reported_and_the_rest_go_on(projects, capsys):
    project = projects["retinanet"]
    place(project, "in/a.png", "in/z.png")
    Path("in/cut.png").write_bytes(Path("in/a.png").read_bytes()[:200])
    Path("in/text.mp4").write_text("no video")
    Image.new("RGB", (9000, 1)).save("in/line.png")
    assert run("predict", project.checkpoint, "absent.jpg", "in", "*.gif") == 1
    assert sorted(sources()) == ["a.json", "z.json"]
    *errors, total = capsys.readouterr().err.splitlines()
    names = ["absent.jpg", "*.gif", "in/cut.png", "in/line.png", "in/text.mp4"]
    assert all(name in line for name, line in zip(names, errors, strict=True))
    assert "5 of 7 inputs failed" in total


def test_a_video_gives_a_drawn_video_and_a_line_for_each_frame(project):
    write_video("a clip é.avi", project)
    options = ["--score-thr", "0", "--batch-size", "4"]
    assert run("predict", project.checkpoint, "a clip é.avi", *options) == 0
    lines = map(json.loads, Path("predictions/a clip é.jsonl").read_text().splitlines())
    drawn, rate = read_video("predictions/a clip é_drawn.mp4")
    assert rate == 10
    expected = mmadashift.load(project.checkpoint).predict(
        read_video("a clip é.avi")[0], batch_size=4
    )
    for index, (line, picture, result) in enumerate(zip(lines, drawn, expected, strict=True)):
        assert line | dict(image=None) == dict(result.to_dict(), frame=index, seconds=index / 10)
        wanted = np.asarray(result.draw(0), float)
        picture = picture[: wanted.shape[0], : wanted.shape[1]]
        # The codec loses detail, but no colour.
        np.testing.assert_allclose(picture.mean((0, 1)), wanted.mean((0, 1)), atol=6)


def test_a_cut_video_keeps_its_frames_and_is_reported(projects, capsys):
    project = projects["retinanet"]
    write_video("whole.avi", project, frames=40)
    content = Path("whole.avi").read_bytes()
    Path("cut.avi").write_bytes(content[: len(content) // 2])
    assert run("predict", project.checkpoint, "cut.avi") == 1
    count = len(Path("predictions/cut.jsonl").read_text().splitlines())
    assert f"ends after {count} of its 40 frames" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["predict", "retinanet_adashift_b", "a.jpg"], "is a config, and the checkpoint"),
        (["predict", "retinanet_adashift", "a.pth", "a.jpg"], "Did you mean"),
        (["predict", "absent.pth", "a.jpg", "a.jpg"], "no checkpoint file at absent.pth"),
        (["predict", "a.pth", "a.jpg", "--activation", "relu"], "leave them out"),
        (["test", "a.pth"], "--data-root"),
        (["export", "a.pth", "a.pth", "a.onnx"], "a.pth is a checkpoint, and a config belongs"),
    ],
)
def test_a_missing_or_misplaced_argument_is_named(arguments, message, projects, capsys):
    place(projects["imagenet"], "a.jpg")
    shutil.copy(projects["imagenet"].checkpoint, "a.pth")
    assert run(*arguments) == 1
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_108_megapixels_take_less_than_3_gb(project):
    Image.open(project.val_images[0]).convert("RGB").resize((12000, 9000)).save("large.jpg")
    # The peak of `getrusage` would be inherited from this process.
    code = """
import re, sys
from mmadashift.cli import main
assert main(sys.argv[1:]) == 0
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
    result = run_python("-c", code, "predict", project.checkpoint, "large.jpg", "--device", "cpu")
    assert result.returncode == 0, result.stderr
    assert 1024 * int(result.stdout.split()[-1]) < 3e9
    assert Image.open("predictions/large_drawn.png").size == (12000, 9000)


def test_a_video_whose_name_is_not_utf_8(projects):
    project, name = projects["imagenet"], os.fsdecode(b"caf\xe9.avi")
    write_video("clip.avi", project)
    Path("clip.avi").rename(name)
    assert run("predict", project.checkpoint, name, "--out-dir", name + "-results") == 0
    assert len(next(Path().glob("*/*.jsonl")).read_text().splitlines()) == 6
