import pytest
import torch
from mmseg.evaluation import IoUMetric

from mmadashift.errors import InputError
from mmadashift.tasks.segmentation.iou_metric import AllClassIoUMetric


def evaluate(metric, pairs, classes):
    metric.dataset_meta = dict(classes=[str(index) for index in range(classes)])
    for predicted, actual in pairs:
        metric.process({}, [dict(pred_sem_seg=dict(data=predicted), gt_sem_seg=dict(data=actual))])
    return metric.evaluate(len(pairs))


def test_an_absent_class_counts_in_the_official_mean_only():
    pair = torch.tensor([0, 0, 1, 1, 2]), torch.tensor([0, 1, 1, 1, 255])
    scores = evaluate(AllClassIoUMetric(), [pair], classes=4)
    assert scores["mIoU"] == pytest.approx(100 * (1 / 2 + 2 / 3) / 2, abs=0.01)
    assert scores["mIoU_all"] == pytest.approx(100 * (1 / 2 + 2 / 3) / 4, abs=0.01)


def test_agrees_with_mmseg():
    pairs = [tuple(torch.randint(15, (2, 1, 30, 40))) for _ in range(3)]
    pairs[0][1][0, :10] = 255
    scores = evaluate(AllClassIoUMetric(), pairs, classes=20)
    official = evaluate(IoUMetric(nan_to_num=0), pairs, classes=20)["mIoU"]
    expected = evaluate(IoUMetric(), pairs, classes=20) | dict(mIoU_all=official)
    assert scores == pytest.approx(expected, abs=0.011)


def test_a_label_beyond_the_classes_is_an_error():
    with pytest.raises(InputError, match="mask holds class 4"):
        evaluate(AllClassIoUMetric(), [(torch.tensor([0, 1]), torch.tensor([0, 4]))], classes=4)
