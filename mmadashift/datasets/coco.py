"""mmdet's COCO data set, with classes matched by name; and boxes in any format."""

from collections import Counter
from typing import Any, ClassVar

from mmdet.datasets import CocoDataset

from ..errors import InputError, abridge
from .checked import CheckedFiles, Item
from .coco_annotations import ids_by_name, match_classes, read_annotations, require_outlines
from .folders import FromFolder
from .layouts.boxes import class_ids, read_boxes
from .layouts.coco import records_of
from .layouts.records import ImageRecord


class CheckedCocoDataset(CheckedFiles, CocoDataset):
    """Label i is the config's class i, whatever the file's ids and order."""

    def read_objects(self) -> tuple[dict[str, Any], list[ImageRecord]]:
        """The ids of the data's classes, and the records."""
        content = read_annotations(self.ann_file, self.backend_args)
        ids, cocos = ids_by_name(content), CocoDataset.METAINFO["classes"]
        self.is_published = {*ids} == {*cocos} and str(self.ann_file).endswith("2017.json")
        return ids, records_of(content)

    def load_data_list(self) -> list[Item]:
        (ids, records), source = self.read_objects(), self.ann_file or self.data_root
        classes = self.metainfo["classes"]
        counts = Counter(each["name"] for record in records for each in record.objects)
        matched = match_classes(ids, counts, classes, source)
        self.cat2label = {each: label for label, each in enumerate(matched) if each is not None}
        self.cat_ids = list(self.cat2label)
        self.cat_img_map: dict[Any, list[Any]] = {each: [] for each in self.cat_ids}
        items, used = [], []
        for record in records:
            own = [
                dict(each, category_id=category, image_id=record.id)
                for each in record.objects
                if (category := ids[each["name"]]) in self.cat2label
            ]
            for each in own:
                self.cat_img_map[each["category_id"]].append(record.id)
            width, height = record.size or (0, 0)
            image = dict(file_name=record.image, img_id=record.id, width=width, height=height)
            items.append(self.parse_data_info(dict(raw_ann_info=own, raw_img_info=image)))
            used += own
        if any(getattr(step, "with_mask", False) for step in self.pipeline.transforms):
            require_outlines(used, source)
        instances = [each for item in items for each in item["instances"]]
        if not self.test_mode and all(each["ignore_flag"] for each in instances):
            raise InputError(
                f"{source} has no box of the config's classes to train on. Crowds and boxes "
                "thinner than a pixel do not count."
            )
        if thin := len(used) - len(instances):
            self.notes.append(f"{thin:,} boxes are thinner than a pixel, and are not trained on.")
        if ignored := [f"{name} ({n:,})" for name, n in counts.items() if name not in classes]:
            self.notes.append(
                f"Boxes of classes that the model lacks are ignored: {abridge(ignored, 100)}."
            )
        return items


class DetectionFolder(FromFolder, CheckedCocoDataset):
    """A folder with boxes as COCO, Pascal VOC or YOLO has them."""

    METAINFO: ClassVar[dict[str, Any]] = {}
    read_folder = read_boxes

    def read_objects(self) -> tuple[dict[str, Any], list[ImageRecord]]:
        folder, records = self.read_records()
        self.data_prefix = dict(img=str(folder.root))
        return class_ids(folder, records), records
