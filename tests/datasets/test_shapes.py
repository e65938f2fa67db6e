import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from scipy import ndimage

from mmadashift.datasets.shapes import write_shapes
from mmadashift.errors import InputError


def test_annotations_describe_the_pixels(tmp_path):
    write_shapes(tmp_path, 10, 10)
    coco = COCO(tmp_path / "annotations/instances_val2017.json")
    filled_share = dict(disc=np.pi / 4, square=1, triangle=0.5)
    assert len(coco.anns) > 10
    for annotation in coco.anns.values():
        name = coco.imgs[annotation["image_id"]]["file_name"]
        pixels = np.array(Image.open(tmp_path / "val2017" / name))
        assert not np.array_equal(pixels, Image.open(tmp_path / "train2017" / name))
        x, y, width, height = annotation["bbox"]
        bright = pixels[y : y + height, x : x + width].min(axis=2) >= 120
        assert ndimage.find_objects(bright.astype(int)) == [np.s_[0:height, 0:width]]
        expected = filled_share[coco.cats[annotation["category_id"]]["name"]]
        assert bright.mean() == pytest.approx(expected, abs=0.05)


def test_refuses_a_folder_with_files(tmp_path):
    (tmp_path / "mine.txt").touch()
    with pytest.raises(InputError, match="not an empty folder"):
        write_shapes(tmp_path, 1, 1)
