"""The model sees what a viewer shows."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

import mmadashift
from mmadashift import ClassificationFolder
from mmadashift.apis.images import pixels_of
from mmadashift.errors import InputError

from ..tiny import assert_same_weights, run, weights_of
from .test_own_data import recipe, train

LOAD = [dict(type="LoadImageFromFile")]


def write_classes(root, convert):
    """Every image fills the range of a byte, with a twentieth at each end."""
    draws = np.random.default_rng(0)
    for name in ("a", "b"):
        Path(root, name).mkdir(parents=True)
        for index in range(5):
            pixels = draws.integers(-14, 270, (40, 40)).clip(0, 255)
            Image.fromarray(convert(pixels)).save(f"{root}/{name}/{index}.png")


def test_narrow_sixteen_bits_serve_as_eight_in_every_command(capsys):
    config = recipe("classifier")
    write_classes("bytes", np.uint8)
    write_classes("counts", lambda pixels: np.uint16(7980 + pixels))
    for root in ("bytes", "counts"):
        assert train(config, root, work_dir=f"{root}_run") == 0
    assert_same_weights(weights_of("bytes_run/epoch_1.pth"), weights_of("counts_run/epoch_1.pth"))
    assert "values from 7,980 to 8,235" in capsys.readouterr().out

    expected = mmadashift.load("bytes_run/best.pth").predict("bytes/a/0.png").top_classes
    file = "counts/a/0.png"
    for given in ({}, dict(config=config)):
        model = mmadashift.load("counts_run/best.pth", **given)
        for image in (file, Image.open(file), np.asarray(Image.open(file))):
            assert model.predict(image).top_classes == expected
    with pytest.raises(InputError, match="outside the model's range"):
        model.predict(np.asarray(Image.open(file)) + 9000)
    assert run("test", "counts_run/best.pth", "--data-root", "counts") == 0
    assert run("test", "bytes_run/best.pth", "--data-root", "counts") == 1
    assert "one flat colour" in capsys.readouterr().err

    assert run("export", "counts_run/best.pth", "model.onnx") == 0
    facts = {each.key: json.loads(each.value) for each in onnx.load("model.onnx").metadata_props}
    assert facts["pixel_range"] == [7980, 8235]


def test_sixteen_bits_that_fill_their_range_stay_as_they_are():
    write_classes("data", lambda pixels: np.uint16(257 * (pixels // 2)))
    assert train(recipe("classifier"), "data") == 0
    assert "pixel_range" not in torch.load("work/best.pth")["meta"]["mmadashift"]["chosen"]


def ink(colour):
    return lambda alpha: np.dstack([np.full((40, 40, 3), colour), alpha]).astype(np.uint8)


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_a_drawing_on_a_transparent_ground_is_seen_on_white(mode):
    write_classes("data", ink(0))
    for file in Path("data").rglob("*.png"):
        Image.open(file).convert(mode).save(file)
    item = ClassificationFolder("data", pipeline=LOAD)[0]
    drawing, white = Image.open(item["img_path"]), Image.new("RGBA", (40, 40), "white")
    expected = np.asarray(Image.alpha_composite(white, drawing.convert("RGBA")))[..., :3]
    for seen in (item["img"], pixels_of(item["img_path"])[0], pixels_of(drawing)[0]):
        np.testing.assert_array_equal(seen, expected)


def test_images_that_decode_to_one_colour_are_refused():
    write_classes("data", ink(255))
    with pytest.raises(InputError, match="one flat colour"):
        ClassificationFolder("data", pipeline=LOAD)
