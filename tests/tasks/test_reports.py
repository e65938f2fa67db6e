"""The report's figures against pycocotools, scikit-learn and the libraries' own metrics."""

import contextlib
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import mmadashift
from mmadashift.tasks.reports.figures import Tally
from mmadashift.tasks.reports.observations import BoxObservation, ClassObservation, MaskObservation
from mmadashift.tasks.reports.page import render_page
from mmadashift.tasks.results.legend import Legend

from ..tiny import assert_same_weights, run, weights_of


def evaluated(truth, results):
    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO()
        coco.dataset = truth
        coco.createIndex()
        evaluation = COCOeval(coco, coco.loadRes(results), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation


@settings(max_examples=15)
@given(seed=st.integers(0, 999))
def test_boxes_are_matched_as_pycocotools_does(seed):
    rng, seen, labelled, found = np.random.default_rng(seed), [], [], []
    for image in range(6):
        count = rng.integers(image == 0, 7)
        true = np.hstack([rng.uniform(0, 40, (count, 2)), rng.uniform(15, 40, (count, 2))])
        labels, crowds = rng.integers(0, 3, count), (rng.random(count) < 0.2) & (image > 0)
        boxes = np.tile(true, (2, 1)) + rng.uniform(-5, 5, (2 * count, 4))
        classes = np.where(rng.random(2 * count) < 0.8, np.tile(labels, 2), 0)
        scores = rng.random(2 * count).astype(np.float32)
        corners = [np.hstack([b[:, :2], b[:, :2] + b[:, 2:]]) for b in (true, boxes)]
        columns = zip(corners[0], labels, crowds, strict=True)
        instances = [dict(bbox=b, bbox_label=label, ignore_flag=c) for b, label, c in columns]
        seen.append(BoxObservation(instances, corners[1], scores, classes))
        for box, label, crowd in zip(true.tolist(), labels, crowds, strict=True):
            entry = dict(image_id=image, category_id=label, bbox=box, iscrowd=int(crowd), area=1)
            labelled.append(dict(entry, id=len(labelled) + 1))
        for box, label, score in zip(boxes.tolist(), classes, scores, strict=True):
            found.append(dict(image_id=image, category_id=label, bbox=box, score=score))
    ids = dict(images=[dict(id=n) for n in range(6)], categories=[dict(id=n) for n in range(3)])
    evaluation, tally = evaluated(dict(ids, info={}, annotations=labelled), found), Tally(seen, 3)
    assert tally.mean_average_precision() == pytest.approx(evaluation.stats[1])

    right, answered = np.zeros((2, 3))
    for each in filter(None, evaluation.evalImgs):
        if each["aRng"] == evaluation.params.areaRng[0]:
            counts = (np.array(each["dtScores"]) >= 0.4) & ~each["dtIgnore"][0].astype(bool)
            right[each["category_id"]] += (counts & (each["dtMatches"][0] > 0)).sum()
            answered[each["category_id"]] += counts.sum()
    matrix = tally.confusion(0.4)
    np.testing.assert_allclose(tally.precision[:, 40], right / np.maximum(answered, 1))
    np.testing.assert_array_equal(matrix.sum(axis=0)[:3], answered)
    np.testing.assert_array_equal(matrix.sum(axis=1)[:3], tally.labelled)
    np.testing.assert_array_equal(matrix.diagonal()[:3], right)


def test_a_box_of_another_class_is_a_confusion_and_one_on_nothing_is_a_suspect_label():
    boxes = np.array([[0, 0, 9, 9], [20, 20, 29, 29], [50, 50, 59, 59.0]])
    instances = [dict(bbox=boxes[0], bbox_label=0), dict(bbox=boxes[1], bbox_label=1)]
    seen = BoxObservation(instances, boxes[[0, 2]], np.array([0.6, 0.9]), np.array([1, 0]))
    assert Tally([seen], 2).confusion(0.5).tolist() == [[0, 1, 0], [0, 0, 1], [1, 0, 0]]
    assert seen.mistakes(0.5, Legend({})) == (4, 0.9, "2 of 2 objects missed, 2 false")


@pytest.mark.parametrize("is_mask", [False, True])
def test_classes_and_pixels_are_counted_as_scikit_learn_does(is_mask):
    metrics = pytest.importorskip("sklearn.metrics")
    labels = torch.randint(4, (200,))
    shares = (torch.randn(200, 4) + torch.eye(4)[labels]).softmax(1)
    scores, answers = shares.max(1)
    seen = [ClassObservation(int(label), each) for label, each in zip(labels, shares, strict=True)]
    if is_mask:
        # A last row is ignored.
        padded = [
            torch.cat([a, torch.full((20,), b)])
            for a, b in [(labels, 255), (answers, 0), (scores, 1)]
        ]
        seen = [MaskObservation(*(each.view(11, 20) for each in padded), 4)]
    tally = Tally(seen, 4)
    np.testing.assert_array_equal(
        tally.confusion(0)[:4, :4], metrics.confusion_matrix(labels, answers)
    )
    assert tally.accuracy() == pytest.approx(metrics.accuracy_score(labels, answers))
    assert tally.mean_iou() == pytest.approx(
        metrics.jaccard_score(labels, answers, average="macro")
    )
    means = []
    for level in range(101):
        accepted = answers.where(scores >= level / 100, -1)
        expected = metrics.precision_recall_fscore_support(
            labels, accepted, labels=range(4), zero_division=0
        )
        found = [table[:, level] for table in (tally.precision, tally.recall, tally.f1)]
        np.testing.assert_allclose(found, expected[:3])
        means.append(expected[2].mean())
    assert means[round(100 * tally.best_threshold())] == pytest.approx(max(means))


def test_the_report_has_the_metrics_score_and_that_of_a_model_without_shifts(project):
    checkpoint = torch.load(project.checkpoint, weights_only=False)
    norms = {k: v for k, v in checkpoint["state_dict"].items() if ".out_norm." in k}
    for name, change in dict(awake=lambda v: v.normal_(0, 3), asleep=torch.Tensor.zero_).items():
        list(map(change, norms.values()))
        torch.save(checkpoint, f"{name}.pth")
        assert run("test", project.config, f"{name}.pth", *project.arguments(name)) == 0
    awake, asleep = (
        json.loads(next(Path(n).glob("*/report/report.json")).read_text())
        for n in ("awake", "asleep")
    )
    scores = json.loads(next(Path("awake").glob("*/*.json")).read_text())
    key, unit = dict(retinanet=("coco/bbox_mAP_50", 1), imagenet=("accuracy/top1", 100)).get(
        project.task, ("mIoU", 100)
    )
    assert awake["score"] == pytest.approx(scores[key] / unit, abs=1e-3)
    assert awake["shifts"]["score_without"] == pytest.approx(asleep["score"], abs=1e-3)
    assert awake["shifts"]["size"] > 1 > asleep["shifts"]["size"] == 0
    page = next(Path("awake").glob("*/report/report.html")).read_text()
    assert {link[:5] for link in re.findall(r'(?:src|href)="([^"]*)', page)} == {"data:"}


def test_training_reports_on_its_best_checkpoint_and_the_report_changes_no_weight(project):
    assert project.train() == project.train("--no-report", work_dir="quiet") == 0
    assert_same_weights(weights_of("work/epoch_2.pth"), weights_of("quiet/epoch_2.pth"))
    assert not list(Path("quiet").glob("report*"))
    assert project.test("work/best.pth") == 0
    tested = json.loads(next(Path("test").glob("*/report/report.json")).read_text())
    trained = json.loads(Path("work/report.json").read_text())
    assert trained["checkpoint"] == Path("work/best.pth").resolve().name
    assert trained["confusions"] == tested["confusions"]


def test_the_best_threshold_is_kept_and_chooses_what_is_shown(projects, monkeypatch):
    project = projects["retinanet"]
    assert mmadashift.load(project.checkpoint).predict(project.val_images[0]).scores.max() < 0.3
    monkeypatch.setattr(Tally, "best_threshold", lambda tally: 0.001)
    assert project.train() == run("publish", "work/best.pth", "out.pth") == 0
    result = mmadashift.load(*Path().glob("out-*.pth")).predict(project.val_images[0])
    assert result.summary() == result.summary(0.001) != result.summary(0.3)


def test_cocos_results_file_has_the_answers_under_the_datas_ids(projects):
    project = projects["retinanet"]
    assert project.test(project.checkpoint, "--out", "results.json") == 0
    results = json.loads(Path("results.json").read_text())
    truth = COCO(project.data / "annotations/instances_val2017.json")
    truth.dataset.setdefault("info", {})
    assert len(truth.loadRes(results).anns) == 10
    first = results[0]
    file = project.data / "val2017" / truth.imgs[first["image_id"]]["file_name"]
    expected = mmadashift.load(project.checkpoint).predict(file)
    assert truth.cats[first["category_id"]]["name"] == expected.names[0]
    x, y, width, height = first["bbox"]
    np.testing.assert_allclose([x, y, x + width, y + height], expected.boxes[0], atol=1e-2)


@pytest.mark.parametrize("classes", [2, 40])
def test_names_stay_text_on_the_page(classes):
    names = [f"<script>{label}" for label in range(classes)]
    seen = [ClassObservation(label, torch.eye(classes)[0]) for label in range(classes)]
    listed = [dict(image="<script>.png", summary="<script>")]
    figures = dict(checkpoint="<script>", images=2, unit="images", score_name="Top-1", score=0.5)
    figures |= dict(threshold_origin="", shifts=None, worst=listed, suspect=listed)
    page = render_page(figures | Tally(seen, classes).describe(names, 0), {})
    assert "<script" not in page
    assert "&lt;script&gt;1" in page
