import shutil

import pytest
import torch
from mmengine.hooks import Hook
from PIL import Image

from mmadashift.engine.stepping import inference

from .running import build_runner


class Answers(Hook):
    def __init__(self):
        self.order, self.values = [], []

    def after_test_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        (sample,), (given,) = outputs, data_batch["data_samples"]
        self.order.append((batch_idx, sample.img_path, given.img_path))
        found = sample.get("pred_instances")
        self.values.append(
            sample.seg_logits.data if found is None else (found.bboxes, found.scores)
        )


@pytest.fixture
def mixed_sizes(projects):
    """Six images for the segmentor, of which the second and the fifth are smaller."""
    project = projects["kitti_materials"]
    root = shutil.copytree(project.data, "data")
    with open(f"{root}/list_folder1/val.txt", "w") as file:  # noqa: PTH123
        file.write("\n".join(f"{index:06}" for index in range(6)))
    for path in (
        f"{root}/train/{kind}/00000{at}.png" for kind in ("image_2", "semantic") for at in (1, 4)
    ):
        Image.open(path).crop((0, 0, 64, 40)).save(path)
    return project, {"test_dataloader.dataset.data_root": root}


def scored(project, options, hooks=(), fails_above=99):
    """Returns the sizes of the batches that the model ran, the answers and the scores."""
    options = options | dict(load_from=str(project.checkpoint))
    runner, sizes = build_runner(project, options, hooks=[answers := Answers(), *hooks]), []
    preprocess = runner.model.data_preprocessor.forward

    def counted(data, training):
        if len(data["inputs"]) > fails_above:
            raise torch.cuda.OutOfMemoryError
        sizes.append(len(data["inputs"]))
        return preprocess(data, training)

    runner.model.data_preprocessor.forward = counted
    scores = runner.test()
    return sizes, answers, {name: value for name, value in scores.items() if "time" not in name}


def assert_as_the_stock_loop(project, options, sizes, **others):
    found = scored(project, options, **others)
    stock = scored(project, options | {"test_cfg.type": "mmengine.TestLoop"})
    assert (found[0], stock[0]) == (sizes, [1] * sum(sizes))
    assert found[1].order == stock[1].order
    torch.testing.assert_close(found[1].values, stock[1].values)
    assert found[2] == stock[2] != {}


@pytest.mark.parametrize("workers", [0, 1])
def test_images_of_one_size_share_a_batch_and_keep_their_order(mixed_sizes, workers):
    project, options = mixed_sizes
    assert_as_the_stock_loop(project, options | {"test_dataloader.num_workers": workers}, [4, 2])


def test_a_detectors_images_too(projects):
    assert_as_the_stock_loop(projects["retinanet"], {}, [2])


def test_a_batch_that_does_not_fit_goes_image_by_image(mixed_sizes):
    assert_as_the_stock_loop(*mixed_sizes, [1] * 6, fails_above=1)


def test_a_hook_that_may_change_an_image_comes_before_its_prediction(mixed_sizes):
    class Blank(Hook):
        def before_test_iter(self, runner, batch_idx, data_batch=None):
            data_batch["inputs"][0].zero_()

    sizes, answers, _ = scored(*mixed_sizes, hooks=[Blank()])
    assert sizes == [1] * 6
    assert answers.values[0].equal(answers.values[2])


def test_batches_that_recur_are_replayed(mixed_sizes, card, monkeypatch):
    project, options = mixed_sizes
    assert project.checkpoint
    monkeypatch.setattr(inference, "_PATIENCE", 1)
    monkeypatch.setattr("mmadashift.engine.shape_batches._LARGEST_BATCH", 1)
    card.captures = card.replays = 0
    assert_as_the_stock_loop(project, options, [1] * 6)
    assert (card.captures, card.replays) == (2, 4)
