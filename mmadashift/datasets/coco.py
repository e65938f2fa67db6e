"""mmdet's COCO data set, with classes matched by name; and boxes in any format."""

from typing import Any, ClassVar

from mmdet.datasets import CocoDataset

from ..errors import InputError, abridge
from .checked import CheckedFiles
from .coco_annotations import boxes_by_class, category_ids, read_annotations, require_outlines
from .coco_tidying import Annotations
from .folders import FromFolder
from .layouts.boxes import as_coco, read_boxes


class CheckedCocoDataset(CheckedFiles, CocoDataset):
    """Label i is the config's class i, whatever the file's ids and order."""

    def read_content(self) -> Annotations:
        return read_annotations(self.ann_file, self.backend_args)

    def load_data_list(self) -> list[dict[str, Any]]:
        content, source = self.read_content(), self.ann_file or self.data_root
        classes = self.metainfo["classes"]
        ids = category_ids(content, classes, source)
        self.cat2label = {each: label for label, each in enumerate(ids) if each is not None}
        self.cat_ids = list(self.cat2label)
        self.cat_img_map: dict[Any, list[Any]] = {each: [] for each in self.cat_ids}
        used = [each for each in content["annotations"] if each["category_id"] in self.cat2label]
        if any(getattr(step, "with_mask", False) for step in self.pipeline.transforms):
            require_outlines(used, source)
        by_image: dict[Any, list[Any]] = {image["id"]: [] for image in content["images"]}
        for annotation in used:
            by_image[annotation["image_id"]].append(annotation)
            self.cat_img_map[annotation["category_id"]].append(annotation["image_id"])
        items = [
            self.parse_data_info(
                dict(
                    raw_ann_info=by_image[image["id"]], raw_img_info=dict(image, img_id=image["id"])
                )
            )
            for image in content["images"]
        ]
        instances = [each for item in items for each in item["instances"]]
        if not self.test_mode and all(each["ignore_flag"] for each in instances):
            raise InputError(
                f"{source} has no box of the config's classes to train on. Crowds and boxes "
                "thinner than a pixel do not count."
            )
        if thin := len(used) - len(instances):
            self.notes.append(f"{thin:,} boxes are thinner than a pixel, and are not trained on.")
        counts = boxes_by_class(content).items()
        if ignored := [f"{name} ({count:,})" for name, count in counts if name not in classes]:
            self.notes.append(
                f"Boxes of classes that the model lacks are ignored: {abridge(ignored, 100)}."
            )
        return items


class DetectionFolder(FromFolder, CheckedCocoDataset):
    """A folder with boxes as COCO, Pascal VOC or YOLO has them."""

    METAINFO: ClassVar[dict[str, Any]] = {}
    read_folder = read_boxes

    def __init__(self, *args: Any, **options: Any) -> None:
        # Its images come with whole paths.
        super().__init__(*args, data_prefix=dict(img=""), **options)

    def read_content(self) -> Annotations:
        folder, records = self.read_records()
        return as_coco(folder, records)
