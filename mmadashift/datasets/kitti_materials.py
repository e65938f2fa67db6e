"""KITTI-Materials (Cai, Wakaki, Nobuhara and Nishino, ACCV 2022)."""

from typing import Any, ClassVar

from ..errors import InputError
from .segmentation import CheckedSegDataset

_COLOURS = {
    "asphalt": (44, 160, 44),
    "concrete": (31, 119, 180),
    "metal": (255, 127, 14),
    "road marking": (214, 39, 40),
    "fabric/leather": (140, 86, 75),
    "glass": (127, 127, 127),
    "plaster": (188, 189, 34),
    "plastic": (255, 152, 150),
    "rubber": (23, 190, 207),
    "sand": (174, 199, 232),
    "gravel": (196, 156, 148),
    "ceramic": (197, 176, 213),
    "cobblestone": (247, 182, 210),
    "brick": (199, 199, 199),
    "grass": (219, 219, 141),
    "wood": (158, 218, 229),
    "leaf": (57, 59, 121),
    "water": (107, 110, 207),
    "human body": (156, 158, 222),
    "sky": (99, 121, 57),
}


class KITTIMaterialsDataset(CheckedSegDataset):
    """Road scenes labelled with 20 materials. Class 0 is asphalt, and 255 is ignored.

    Args:
        split: Official split 1 or 2.
        test_mode: Read the split's val.txt instead of its train.txt.
        **kwargs: Options of mmseg's BaseSegDataset. `data_root` is the KITTI_Materials folder.
    """

    is_published = True
    METAINFO: ClassVar = dict(
        classes=tuple(_COLOURS), palette=[list(colour) for colour in _COLOURS.values()]
    )

    def __init__(self, split: int = 1, test_mode: bool = False, **kwargs: Any) -> None:
        if split not in (1, 2):
            raise InputError(f"KITTI-Materials has the splits 1 and 2, got split={split!r}")
        official_layout = dict(
            ann_file=f"list_folder{split}/{'val' if test_mode else 'train'}.txt",
            data_prefix=dict(img_path="train/image_2", seg_map_path="train/semantic"),
            img_suffix=".png",
        )
        super().__init__(test_mode=test_mode, **(official_layout | kwargs))
