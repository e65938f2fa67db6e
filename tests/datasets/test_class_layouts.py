import io
import struct
from pathlib import Path

import mmcv
import numpy as np
import pytest
from PIL import Image

from mmadashift import CheckedClassDataset, ClassificationFolder
from mmadashift.datasets.image_files import IMAGE_SUFFIXES, displayed_size
from mmadashift.errors import InputError

from .exports import save_own_image

COLOURS = ["red", "green", "blue"]


def write_colours(root, count=5, colours=COLOURS):
    for colour in colours:
        for index in range(count):
            save_own_image(f"{root}/{colour}/{index}.png", (40 + index, 36), colour)


def names_by_folder(data):
    items = map(data.get_data_info, range(len(data)))
    return [(Path(item["img_path"]).parent.name, data.CLASSES[item["gt_label"]]) for item in items]


@pytest.mark.parametrize("kind", [CheckedClassDataset, ClassificationFolder])
def test_folders_are_matched_by_name_in_every_image_format(kind):
    for split in ("train", "val"):
        write_colours(f"data/{split}", 1)
    for suffix in IMAGE_SUFFIXES:
        Image.new("RGB", (9, 9)).save(f"data/train/red/other{suffix}")
    Path("data/train/red/notes.docx").touch()
    root = "data" if kind is ClassificationFolder else "data/train"
    data = kind(data_root=root, metainfo=dict(classes=COLOURS))
    assert all(folder == name for folder, name in names_by_folder(data))
    assert (len(data), data.CLASSES[0]) == (3 + len(IMAGE_SUFFIXES), "red")
    assert any("1 files are not images" in note for note in data.notes)


def test_folders_of_other_names_are_not_matched_by_their_order():
    write_colours("data")
    with pytest.raises(InputError, match="folder 'blue', which is no class"):
        CheckedClassDataset(data_root="data", metainfo=dict(classes=["Red", "Green", "Blue"]))


def test_a_fifth_of_each_class_is_held_out():
    write_colours("data/unpacked", 10)
    train, val = (ClassificationFolder("data", split) for split in ("train", "val"))
    assert sorted(name for name, _ in names_by_folder(val)) == sorted(COLOURS * 2)
    paths = [{data.get_data_info(i)["img_path"] for i in range(len(data))} for data in (train, val)]
    assert (len(paths[0]), len(paths[0] | paths[1])) == (24, 30)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda: write_colours("data"), "may be classes"),
        (lambda: write_colours("data/val", colours=["Red"]), "class 'Red'.*mean 'red'"),
        (lambda: Image.new("F", (9, 9)).save("data/val/red/a.tif"), r"a\.tif has 32-bit"),
        (lambda: Image.new("RGB", (1, 1)).save("data/val/red/a.png"), r"a\.png is 1×1"),
    ],
)
def test_faults_are_named(change, message):
    for split in ("train", "val"):
        write_colours(f"data/{split}", 1)
    change()
    with pytest.raises(InputError, match=message):
        ClassificationFolder("data", "val")


def turning_exif():
    exif = Image.Exif()
    exif[0x0112] = 6
    return exif.tobytes()


XMP = (
    b'http://ns.adobe.com/xap/1.0/\0<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
)


@pytest.mark.parametrize(
    "blocks",
    [
        [turning_exif()],
        *([turning_exif()[:length]] for length in (6, 8, 12, 16, 27, 29)),
        [b"Exif\0\0not a tiff header"],
        [XMP],
        [Image.Exif().tobytes(), XMP],
    ],
)
def test_the_checked_size_is_the_loaded_one_under_any_tags(blocks):
    plain = io.BytesIO()
    Image.new("RGB", (60, 40)).save(plain, "JPEG")
    segments = b"".join(b"\xff\xe1" + struct.pack(">H", len(b) + 2) + b for b in blocks)
    Path("a.jpg").write_bytes(plain.getvalue()[:2] + segments + plain.getvalue()[2:])
    assert (
        displayed_size("a.jpg")[0] == np.shape(mmcv.imfrombytes(Path("a.jpg").read_bytes()))[1::-1]
    )


def test_a_train_can_be_a_class():
    write_colours("data")
    Path("data/red").rename("data/train")
    assert ClassificationFolder("data").CLASSES == ["blue", "green", "train"]
