import os
import pickle
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, strategies as st
from mmengine.hooks import Hook
from mmengine.structures import BaseDataElement

from mmadashift.analysis.verification import _digests
from mmadashift.config.options import Options, Purpose
from mmadashift.config.preparation import prepare
from mmadashift.config.reading import read_config
from mmadashift.engine.loading import loader, workers
from mmadashift.engine.loading.parcels import StackedLater, pack
from mmadashift.tasks.batched import ImageStacker

from ..tasks.test_batched_losses import built
from .running import build_runner, train
from .test_no_waits import BATCHES
from .test_repeatability import assert_same_run

DTYPES = [torch.uint8, torch.bool, torch.int64, torch.float32, torch.bfloat16]
tensors = st.builds(
    lambda shape, dtype, turned: (9 * torch.rand(shape)).to(dtype).transpose(0, -turned),
    st.lists(st.integers(0, 3), max_size=3),
    st.sampled_from(DTYPES),
    st.integers(0, 1),
)


@given(st.recursive(tensors, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner)))
def test_any_batch_comes_out_of_its_parcel(batch):
    torch.testing.assert_close(
        pickle.loads(pickle.dumps(pack(batch))).open(), batch, rtol=0, atol=0
    )


def test_an_opened_batch_saves_without_the_rest_of_its_parcel():
    image, mask, label = pack(
        [torch.ones(2**20, dtype=torch.uint8), torch.ones(2**14), torch.ones(1)]
    ).open()
    torch.save([mask, label], "labels.pth")
    torch.save([image, mask], "both.pth")
    assert Path("labels.pth").stat().st_size < 2**17


def content_of(value):
    if isinstance(value, BaseDataElement):
        value = dict(value.all_items())
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {key: content_of(each) for key, each in items}
    value = getattr(value, "tensor", value)
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape, dict(_digests("", value))
    return value


def test_a_stacked_batch_crosses_as_one_tensor_and_comes_out_as_it_went_in(project, monkeypatch):
    model, task = built(project, {})
    batch, sent = BATCHES[task.scope](), []
    parcel = pack(batch, task.batched_loss(model, True).stacker)
    assert parcel.stacks
    assert content_of(parcel.open()) == content_of(batch)
    monkeypatch.setitem(
        ForkingPickler._extra_reducers, torch.Tensor, lambda t: (sent.append(t), (int, ()))[1]
    )
    ForkingPickler.dumps(parcel)
    assert len(sent) == 1
    assert sent[0].nbytes < 1.05 * sum(
        region.end - region.offset for region in parcel.stacks.values()
    )


@pytest.mark.parametrize("divisor", [None, 1, 16])
@pytest.mark.parametrize("join", [torch.stack, StackedLater])
def test_images_that_went_in_as_one_tensor_come_out_as_one(join, divisor):
    images = list(torch.rand(2, 3, 90, 100))
    parcel = pack(dict(inputs=join(images), data_samples=[0, 1]), divisor and ImageStacker(divisor))
    assert parcel.open()["inputs"].equal(torch.stack(images))


AHEAD = {"train_dataloader.num_workers": 2, "train_cfg.max_epochs": 3, "train_cfg.val_interval": 3}
IN_PROCESS = AHEAD | {"train_dataloader.num_workers": 0}


@pytest.fixture
def starts(monkeypatch):
    """The epochs of the orders that each start of the workers has sent at once."""
    seen, start = [], loader._Feed.start

    def watched(feed, orders):
        start(feed, orders)
        seen.append([order.epoch for order in feed._sent.waiting])

    monkeypatch.setattr(loader._Feed, "start", watched)
    return seen


def test_the_workers_go_on_to_the_next_epoch_unasked(project, starts):
    assert_same_run(train(project, AHEAD), train(project, IN_PROCESS, "in_process"))
    assert starts == [[0, 0, 1, 1]]


def test_a_switch_of_the_pipeline_drops_what_was_loaded_ahead(projects, starts):
    project = projects["retinanet"]
    pipeline = [
        s for s in project.whole_config().train_dataloader.dataset.pipeline if "Flip" not in s.type
    ]
    switch = dict(
        custom_hooks=[dict(type="PipelineSwitchHook", switch_epoch=1, switch_pipeline=pipeline)]
    )
    assert_same_run(
        train(project, AHEAD | switch), train(project, IN_PROCESS | switch, "in_process")
    )
    assert starts == [[0, 0, 1, 1], [1, 1, 2, 2]]


def test_a_hook_may_change_the_sampler_and_read_the_loader(projects, starts):
    class Own(Hook):
        def after_train_epoch(self, runner):
            runner.train_dataloader.sampler.shuffle = False
            assert [len(batch["data_samples"]) for batch in runner.train_dataloader] == [2, 2]

    project = projects["imagenet"]
    assert_same_run(
        train(project, AHEAD, hooks=[Own()]), train(project, IN_PROCESS, "other", [Own()])
    )
    assert all(len(set(each)) == 1 for each in starts)


def test_a_hook_gets_the_librarys_batch_and_may_change_it(projects):
    class Relabel(Hook):
        def before_train_iter(self, runner, batch_idx, data_batch=None):
            assert type(data_batch) is dict
            for sample in data_batch["data_samples"]:
                sample.set_gt_label(777)

    options = AHEAD | dict(param_scheduler=None)
    weights, _ = train(projects["imagenet"], options, hooks=[Relabel()])
    assert weights["head.fc.bias"].argmax() == 777


def test_a_head_without_a_batched_loss_has_the_packed_loader(projects, caplog):
    options = {"model.bbox_head.loss_bbox.type": "BalancedL1Loss"}
    project = projects["retinanet"]
    assert_same_run(train(project, options | AHEAD), train(project, options | IN_PROCESS, "other"))
    assert "Step: the library's own loss, since the box loss is BalancedL1Loss." in caplog.text


@pytest.mark.parametrize(
    ("ranks", "quota", "shared_gb", "has_card", "configured", "expected"),
    [
        ([range(16)], "max 100000", 64, True, 2, 14),
        ([range(64)], "max 100000", 64, True, 2, 16),
        ([range(64)], "max 100000", 64, True, 32, 32),
        ([range(32)] * 4, "max 100000", 64, True, 2, 6),
        ([range(8), range(8, 16)], "max 100000", 64, True, 2, 6),
        ([range(64)], "600000 100000", 64, True, 2, 4),
        ([range(16)], "max 100000", 0.064, True, 2, 2),
        ([range(16)], "max 100000", 64, True, 0, 0),
        ([range(16)], "max 100000", 64, False, 4, 4),
        ([range(2)], "max 100000", 64, False, 4, 2),
    ],
)
def test_the_workers_follow_the_cores(
    monkeypatch, ranks, quota, shared_gb, has_card, configured, expected
):
    Path("quota").write_text(quota)
    monkeypatch.setattr(workers, "_QUOTA", Path("quota"))
    monkeypatch.setattr(workers, "_SHARED_MEMORY", Path())
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(ranks[0]), raising=False)
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=int(shared_gb * 1e9)))
    monkeypatch.setattr(
        workers,
        "all_gather_object",
        lambda own: [*((own[0], set(each)) for each in ranks), ("elsewhere", own[1])],
    )
    assert workers.WorkerBudget(has_card).workers_for(configured) == expected


@pytest.mark.parametrize(
    ("line", "overrides", "is_fitted"),
    [
        ("train_dataloader = dict(batch_size=4)", {}, True),
        ("train_dataloader = dict(num_workers=3)", {}, False),
        ("", {"train_dataloader.num_workers": 2}, False),
        ("train_dataloader = dict(num_workers=3); fit_workers = True", {}, True),
    ],
)
def test_a_number_that_the_user_chose_stays(projects, monkeypatch, line, overrides, is_fitted):
    Path("parent.py").write_text(f"_base_ = 'mmadashift::classifier_adashift_b.py'\n{line}")
    Path("mine.py").write_text("_base_ = 'parent.py'")
    data_root = str(projects["imagenet"].data)
    options = Options(Purpose.CHECK_DATA, cfg_options=overrides, data_root=data_root)
    assert prepare(read_config("mine.py"), options).cfg.get("fit_workers", True) == is_fitted
    monkeypatch.setattr(workers.WorkerBudget, "workers_for", lambda self, configured: 7)
    runner = build_runner(projects["imagenet"], AHEAD | dict(fit_workers=is_fitted))
    assert runner.train_dataloader.num_workers == (7 if is_fitted else 2)
