"""mmdet's COCO data set, with classes matched by name."""

from typing import Any

from mmdet.datasets import CocoDataset

from ..errors import InputError
from .checked import CheckedFiles
from .coco_annotations import category_ids, read_annotations


class CheckedCocoDataset(CheckedFiles, CocoDataset):
    """Label i is the config's class i, whatever the file's ids and order."""

    def load_data_list(self) -> list[dict[str, Any]]:
        content = read_annotations(self.ann_file, self.backend_args)
        ids = category_ids(content, self.metainfo["classes"], self.ann_file)
        self.cat2label = {each: label for label, each in enumerate(ids) if each is not None}
        self.cat_ids = list(self.cat2label)
        self.cat_img_map: dict[Any, list[Any]] = {each: [] for each in self.cat_ids}
        by_image: dict[Any, list[Any]] = {image["id"]: [] for image in content["images"]}
        for annotation in content["annotations"]:
            if annotation["category_id"] in self.cat2label:
                by_image[annotation["image_id"]].append(annotation)
                self.cat_img_map[annotation["category_id"]].append(annotation["image_id"])
        if not self.test_mode and not any(by_image.values()):
            raise InputError(f"{self.ann_file} has no box of the config's classes to train on.")
        return [
            self.parse_data_info(
                dict(
                    raw_ann_info=by_image[image["id"]], raw_img_info=dict(image, img_id=image["id"])
                )
            )
            for image in content["images"]
        ]
