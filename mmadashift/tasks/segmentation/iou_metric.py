"""Mean IoU as mmseg and as the KITTI-Materials benchmark define it."""

import torch
from mmseg.evaluation import IoUMetric
from torch import Tensor

from ...errors import InputError

Areas = tuple[Tensor, Tensor, Tensor, Tensor]


class AllClassIoUMetric(IoUMetric):
    """Adds `mIoU_all`, where a class absent from labels and predictions scores 0.

    mmseg's `mIoU` leaves such a class out of the mean.
    """

    def compute_metrics(self, results: list[Areas]) -> dict[str, float]:
        metrics = super().compute_metrics(results)
        if not self.format_only:
            intersection, union, _, _ = torch.stack([torch.stack(a) for a in results]).sum(0)
            iou = intersection.double() / union.clamp(min=1)
            metrics["mIoU_all"] = round(100 * iou.mean().item(), 2)
        return metrics

    @staticmethod
    def intersect_and_union(
        pred_label: Tensor, label: Tensor, num_classes: int, ignore_index: int
    ) -> Areas:
        # mmseg counts with histc, which raises in deterministic mode on CUDA.
        labelled = label != ignore_index
        predicted, actual = pred_label[labelled].long().cpu(), label[labelled].long().cpu()
        hits, predicted_area, actual_area = (
            torch.bincount(values, minlength=num_classes)
            for values in (actual[predicted == actual], predicted, actual)
        )
        for name, area in (("A mask holds", actual_area), ("The model predicts", predicted_area)):
            if len(area) > num_classes:
                raise InputError(
                    f"{name} class {len(area) - 1}, but the data set has {num_classes} classes."
                )
        return hits, predicted_area + actual_area - hits, predicted_area, actual_area
