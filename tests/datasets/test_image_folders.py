"""Segmentation and classification data as people save them."""

import json
import struct
import zlib
from pathlib import Path

import mmseg.datasets  # noqa: F401
import numpy as np
import pytest
from mmengine.registry import init_default_scope
from PIL import Image

from mmadashift import CheckedClassDataset, CheckedSegDataset
from mmadashift.datasets import checked, segmentation
from mmadashift.errors import InputError

from ..tiny import run, write_imagenet

GREY = np.arange(24 * 32, dtype=np.uint8).reshape(24, 32) % 251
MASK = np.uint8([[0, 1, 2, 255]]).repeat(24, 0).repeat(8, 1)


@pytest.fixture
def pairs(isolated):
    init_default_scope("mmseg")
    for folder in ("my images é", "masks"):
        Path(folder).mkdir()
    for name in "ab":
        Image.fromarray(GREY).convert("RGB").save(f"my images é/{name}.png")
        Image.fromarray(MASK).save(f"masks/{name}.png")


def segmented(**options):
    steps = [dict(type=name) for name in ("LoadImageFromFile", "LoadAnnotations", "PackSegInputs")]
    folders = dict(img_path="my images é", seg_map_path="masks")
    classes = dict(classes=("x", "y", "z"))
    return CheckedSegDataset(
        img_suffix=".png", metainfo=classes, data_prefix=folders, pipeline=steps, **options
    )


def turned(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(GREY)).save(path, exif=exif)


def with_palette(path):
    mask = Image.fromarray(MASK)
    mask.putpalette(np.random.default_rng(0).integers(0, 256, 768).tolist())
    mask.save(path)


@pytest.mark.parametrize(
    ("path", "write"),
    [
        ("my images é/b.png", Image.fromarray(GREY).save),
        ("my images é/b.png", Image.fromarray(GREY).convert("RGBA").save),
        ("my images é/b.png", Image.fromarray(GREY * np.uint16(257)).save),
        ("my images é/b.png", turned),
        ("my images é/b.png", lambda path: path.rename(path.with_suffix(".PNG"))),
        ("my images é/._b.png", Path.touch),
        ("masks/b.png", with_palette),
        ("masks/b.png", Image.fromarray(MASK.astype(np.uint16)).save),
        ("masks/b.png", lambda path: path.rename(path.with_suffix(".PNG"))),
    ],
    ids=["grey", "RGBA", "16-bit", "EXIF", "upper case", "macOS", "palette", "16-bit mask", "PNG"],
)
def test_other_ways_to_save_a_pair_load_the_same(pairs, path, write):
    write(Path(path))
    data = segmented()
    assert len(data) == 2
    np.testing.assert_array_equal(data[1]["inputs"], [GREY] * 3)
    np.testing.assert_array_equal(data[1]["data_samples"].gt_sem_seg.data, [MASK])


def cut_jpeg(path):
    Image.fromarray(GREY).save(path, "JPEG", quality=100)
    path.write_bytes(path.read_bytes()[:-150])


@pytest.mark.parametrize(
    ("path", "write", "message"),
    [
        ("masks/b.png", Image.fromarray(MASK // 2 + 2).save, "holds the value 129"),
        ("masks/b.png", Image.fromarray(MASK + np.uint16(256)).save, "holds the value 511"),
        ("masks/b.png", Image.new("RGB", (32, 24), "red").save, "is an RGB image"),
        ("masks/b.png", Image.fromarray(MASK[:20]).save, "is 32×24, but .* is for 32×20"),
        ("masks/b.png", Path.unlink, "do not exist"),
        ("my images é/b.png", lambda path: path.write_text("<html>"), "damaged or not an image"),
        ("my images é/b.png", lambda path: path.write_text(""), "damaged or not an image"),
        ("my images é/b.png", cut_jpeg, "damaged.*truncated"),
        ("my images é/b.jpg", Path("my images é/b.png").rename, "has a mask, but"),
    ],
)
def test_faults_are_found_before_training(pairs, path, write, message):
    write(Path(path))
    with pytest.raises(InputError, match=message) as error:
        segmented()
    assert path in str(error.value)


@pytest.mark.parametrize(
    ("path", "write"),
    [("masks/b.png", Image.fromarray(MASK // 2).save), ("my images é/b.png", Path.touch)],
)
def test_a_fault_outside_the_checked_sample_is_named_when_it_is_read(
    pairs, monkeypatch, path, write
):
    monkeypatch.setattr(checked, "_MAX_HEADERS", 1)
    monkeypatch.setattr(segmentation, "_MAX_DECODED_MASKS", 1)
    Path(path).unlink()
    write(Path(path))
    data = segmented()
    with pytest.raises(InputError, match=path):
        data[1]


def test_an_untidy_list_of_pairs(pairs):
    Path("list.txt").write_bytes("b  \r\n\r\na\r\n\r\n".encode("utf-8-sig"))
    data = segmented(ann_file="list.txt")
    assert [Path(data.get_data_info(i)["img_path"]).name for i in range(len(data))] == [
        "b.png",
        "a.png",
    ]


def labelled(**options):
    data = CheckedClassDataset(data_prefix="val", **options)
    return [
        (Path(data.get_data_info(i)["img_path"]).name, data.get_cat_ids(i))
        for i in range(len(data))
    ]


def test_class_folders_and_an_untidy_list_agree():
    write_imagenet(Path())
    expected = [(f"{label}.JPEG", [label]) for label in range(4)]
    Path("val/.ipynb_checkpoints").mkdir()
    Path("val/n0/._0.JPEG").touch()
    untidy = Path("meta/val.txt").read_text().replace(" ", "\t").replace("\n", " \r\n\r\n")
    Path("meta/val.txt").write_bytes(untidy.encode("utf-8-sig"))
    assert labelled() == labelled(ann_file="meta/val.txt") == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("n0/0.JPEG", "not a path and a class index"),
        ("n0/0.JPEG 2", "beyond"),
        ("x.png 0", "x.png"),
    ],
)
def test_a_wrong_line_is_named(line, message):
    write_imagenet(Path())
    Path("meta/val.txt").write_text(line)
    with pytest.raises(InputError, match=f"meta/val.txt.*{message}"):
        labelled(ann_file="meta/val.txt", classes=["a", "b"])


def test_a_workers_error_is_printed_short(projects, capsys, monkeypatch):
    monkeypatch.setattr(checked, "_MAX_HEADERS", 1)
    write_imagenet(Path("data"))
    Path("data/train/n2/2.JPEG").write_text("")
    workers = ["--cfg-options", "train_dataloader.num_workers=1"]
    assert run("train", projects["imagenet"].config, "--data-root", "data", *workers) == 1
    error = capsys.readouterr().err
    assert "2.JPEG is damaged" in error
    assert "Traceback" not in error


@pytest.mark.parametrize("side", [12_000, 60_000])
def test_predict_refuses_a_huge_image_by_its_header(capsys, side):
    Image.new("L", (1, 1)).save("huge.png")
    content = Path("huge.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    Path("huge.png").write_bytes(
        content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]
    )
    assert run("predict", "imagenet_relu", "unread.pth", "huge.png") == 1
    assert "huge.png has more than 128 megapixels" in capsys.readouterr().err


def test_a_large_image_is_segmented_small_and_reported_at_its_own_size(
    projects, monkeypatch, capsys
):
    project = projects["kitti_materials"]
    small = Image.open(project.val_images[0])
    small.save("small.png")
    small.resize((small.width * 2, small.height * 2), Image.NEAREST).save("large.png")
    monkeypatch.setattr(
        "mmadashift.tasks.segmentation.task.PIXELS_AT_ONCE", small.width * small.height
    )
    monkeypatch.setattr("mmadashift.apis.prediction._USUAL_INPUT", 0)
    assert run("predict", project.config, project.checkpoint, "small.png", "large.png") == 0
    assert "large.png is processed at 120×48" in capsys.readouterr().out
    masks = [
        np.asarray(Image.open(f"predictions/{name}_labels.png")) for name in ("small", "large")
    ]
    # The logits are enlarged, and not the labels, so the edges differ.
    assert (masks[1] == masks[0].repeat(2, 0).repeat(2, 1)).mean() > 0.95
    assert json.loads(Path("predictions/large.json").read_text())["width"] == 2 * small.width
