from pathlib import Path

import numpy as np
import pytest
from mmengine.registry import init_default_scope
from PIL import Image

from mmadashift import CheckedSegDataset, SegmentationFolder
from mmadashift.errors import InputError

from .exports import save_own_image, write

LABELS = np.uint8([[0, 1, 2, 0]]).repeat(8, 0).repeat(4, 1)
COLOURS = np.uint8([[0, 0, 0], [200, 0, 0], [0, 9, 200]])
STEPS = [dict(type=name) for name in ("LoadImageFromFile", "LoadAnnotations", "PackSegInputs")]
NAMES = ["sky", "old road", "car"]


def write_pairs(mask, image="images/{}.png", place="masks/{}.png", stems="abcde", root="data"):
    for stem in stems:
        save_own_image(Path(root, image.format(stem)))
        (path := Path(root, place.format(stem))).parent.mkdir(parents=True, exist_ok=True)
        (Image.fromarray(mask) if isinstance(mask, np.ndarray) else mask).save(path)


def loaded(kind=SegmentationFolder, **options):
    init_default_scope("mmseg")
    data = kind(data_root="data", pipeline=STEPS, **options)
    return list(data.metainfo["classes"]), data[0]["data_samples"].gt_sem_seg.data[0].numpy()


def palette_image(order):
    image = Image.fromarray(np.uint8(order)[LABELS])
    image.putpalette(COLOURS[np.argsort(order)].flatten().tolist())
    return image


CVAT = "# label:color_rgb:parts:actions\nsky:0,0,0::\nold road:200,0,0::\ncar:0,9,200::\n"


@pytest.mark.parametrize(
    ("mask", "file", "text", "classes"),
    [
        (LABELS, None, "", ["0", "1", "2"]),
        (LABELS.astype(np.uint16), "classes.txt", "\ufeffsky \r\nold road\r\ncar\r\n\r\n", NAMES),
        (
            np.dstack([LABELS] * 3),
            "_classes.csv",
            "Pixel Value, Class\n0, sky\n1, old road\n2, car",
            NAMES,
        ),
        (LABELS, "classes.csv", "Class\tnote\tID\ncar\tx\t2\nsky\t\t0\nold road\ty\t1\t", NAMES),
        (LABELS, "labels.txt", "__ignore__\nsky\nold road\ncar", NAMES),
        (np.uint8([0, 128, 255])[LABELS], None, "", ["0", "128", "255"]),
        (LABELS * 10, "id2label.json", '{"20": "car", "0": "sky", "10": "old road"}', NAMES),
        (palette_image([0, 1, 2]), "classes.txt", "\n".join(NAMES), NAMES),
        (palette_image([2, 0, 1]), "labelmap.txt", CVAT, NAMES),
        (LABELS, "labelmap.txt", CVAT, NAMES),
        (COLOURS[LABELS], "labelmap.txt", CVAT, NAMES),
        (
            COLOURS[LABELS],
            "class_dict.csv",
            "name,r,g,b\nsky,0,0,0\nold road, 200, 0, 0\ncar,0,9,200",
            NAMES,
        ),
        (COLOURS[[0, 2, 1]][LABELS], None, "", ["#000000", "#0009c8", "#c80000"]),
    ],
)
def test_each_kind_of_mask_gives_the_labels(mask, file, text, classes):
    write_pairs(mask)
    if file:
        Path("data", file).write_bytes(text.encode())
    found, labels = loaded()
    assert found == classes
    np.testing.assert_array_equal(labels, LABELS)


OWN_LAYOUT = dict(
    kind=CheckedSegDataset,
    img_suffix=".png",
    data_prefix=dict(img_path="images", seg_map_path="masks"),
)


@pytest.mark.parametrize("mask", [np.uint8(255) * (LABELS == 1), LABELS == 1])
def test_255_is_the_object_of_two_classes(mask):
    write_pairs(mask)
    assert loaded()[0] == ["background", "object"]
    for options in ({}, dict(OWN_LAYOUT, metainfo=dict(classes=["wall", "crack"]))):
        np.testing.assert_array_equal(loaded(**options)[1], LABELS == 1)


def test_a_configs_names_serve_where_the_folder_has_none():
    write_pairs(LABELS)
    classes, labels = loaded(metainfo=dict(classes=NAMES))
    assert classes == NAMES
    np.testing.assert_array_equal(labels, LABELS)


def test_255_beside_indices_is_ignored():
    write_pairs(np.uint8([0, 1, 255])[LABELS])
    classes, labels = loaded()
    assert (classes, np.unique(labels).tolist()) == (["0", "1"], [0, 1, 255])


def test_sixteen_bits_keep_300_classes():
    names = [f"c{index}" for index in range(300)]
    write_pairs(np.uint16([255, 299, 65535])[LABELS])
    write("data/classes.txt", "\n".join(names))
    for options in ({}, dict(OWN_LAYOUT, metainfo=dict(classes=names))):
        assert np.unique(loaded(**options)[1]).tolist() == [255, 299, 65535]


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{s}/images/{}.JPG", "{s}/masks/{}.png"),
        ("img_dir/{s}/{}.webp", "ann_dir/{s}/{}.png"),
        ("{s}/{}.jpg", "{s}/{}_mask.png"),
        ("{s}/{}.tiff", "{s}annot/{}.png"),
        ("{s}/{}.png", "{s}_labels/{}_L.png"),
        ("mask_test/{s}/scene_{0}/img/1.png", "mask_test/{s}/scene_{0}/gt/1.png"),
    ],
)
def test_pairs_and_splits_are_found(image, mask):
    for split, stems, labels in (("train", "abc", LABELS), ("val", "ab", 2 - LABELS)):
        write_pairs(labels, image.replace("{s}", split), mask.replace("{s}", split), stems)
    assert [len(SegmentationFolder("data", split)) for split in ("train", "val")] == [3, 2]
    np.testing.assert_array_equal(loaded(split="val")[1], 2 - LABELS)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda: Path("data/images/a.png").unlink(), r"a\.png has no image"),
        (lambda: write_pairs(LABELS, place="labels/{}.png"), "has two masks"),
        (
            lambda: write("data/classes.csv", "Roads\nid,name\n0,a\n1,b\n2,c"),
            "'0,a' is not written",
        ),
        (lambda: write("data/classes.csv", "id,name\n0,a\nn/a,b\n2,c"), "lacks a whole number"),
        (lambda: write("data/classes.txt", "sky\nroad"), "holds the value 2"),
        (lambda: write("data/classes.txt", "sky\nsky\ncar"), "'sky' more than once"),
        (lambda: write_pairs(np.uint8(np.linspace(0, 255, 128)).reshape(8, 16)), "smoothed"),
        (
            lambda: (write_pairs(COLOURS[LABELS]), write("data/classes.txt", "a\nb\nc")),
            "which class has which",
        ),
        (lambda: (write_pairs(LABELS % 2), write_pairs(LABELS % 2 * 255, stems="a")), "in one way"),
    ],
)
def test_faults_are_named(change, message):
    write_pairs(LABELS)
    change()
    with pytest.raises(InputError, match=message):
        loaded()


def test_a_rare_class_is_in_both_made_splits():
    write_pairs(0 * LABELS, stems="abcdefghijklmnopqr")
    write_pairs(LABELS % 2, stems="yz")
    for split in ("train", "val"):
        assert SegmentationFolder("data", split).pixel_counts[1] == (LABELS == 1).sum()
