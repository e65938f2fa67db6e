"""The flags for a run's length, rate and size, and the schedule that follows them."""

import copy
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.optim import OptimWrapper
from mmengine.registry import DATASETS, PARAM_SCHEDULERS

from mmadashift.config.options import Options, Purpose
from mmadashift.config.preparation import prepare
from mmadashift.config.reading import read_config
from mmadashift.config.settings import apply_settings, follow_length
from mmadashift.engine.schedule import fit_schedule
from mmadashift.errors import InputError
from mmadashift.shipped import shipped_configs

from ..cli.test_own_data import folder_for
from ..stock import CONFIGS, SWAPPED
from ..tiny import read_shipped, run


def settled(name, **given):
    written, options = read_config(name), Options(Purpose.TRAIN, **given)
    cfg = copy.deepcopy(written)
    cfg.merge_from_dict(options.cfg_options)
    apply_settings(cfg, options)
    follow_length(cfg, options, written, {})
    return cfg


def shares_of_peak(cfg, per_epoch):
    """The rate at each step, from mmengine's own schedulers."""
    steps = cfg.train_cfg.get("max_iters") or cfg.train_cfg.max_epochs * per_epoch
    wrapper = OptimWrapper(torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1))
    schedulers, written = [], cfg.param_scheduler
    written = written if isinstance(written, list) else [written]
    for each in fit_schedule(written, cfg.recipe_length, steps, per_epoch):
        end = steps // per_epoch if each.get("by_epoch", True) else steps
        defaults = dict(optimizer=wrapper, epoch_length=per_epoch)
        schedulers.append(PARAM_SCHEDULERS.build({"end": end, **each}, default_args=defaults))
    rates = []
    for step in range(1, steps + 1):
        rates.append(wrapper.param_groups[0]["lr"])
        wrapper.step()
        for scheduler in schedulers:
            if not scheduler.by_epoch or step % per_epoch == 0:
                scheduler.step()
    return np.array(rates)


@pytest.mark.parametrize("way", ["flag", "option", "file"])
def test_retinanets_drops_stay_at_two_thirds_and_eleven_twelfths(way):
    Path("mine.py").write_text(
        "_base_ = 'mmadashift::retinanet_relu.py'\ntrain_cfg = dict(max_epochs=36)"
    )
    given = dict(
        flag=dict(epochs=36), option=dict(cfg_options={"train_cfg.max_epochs": 36}), file={}
    )
    rates = shares_of_peak(
        settled("mine.py" if way == "file" else "retinanet_relu", **given[way]), 200
    )
    assert rates[500:] == pytest.approx([1] * 4300 + [0.1] * 1800 + [0.01] * 600)


def test_a_schedule_that_was_written_for_its_length_stays():
    schedule = "param_scheduler = [dict(type='MultiStepLR', milestones=[10])]"
    Path("mine.py").write_text(
        f"_base_ = 'mmadashift::retinanet_relu.py'\ntrain_cfg = dict(max_epochs=36)\n{schedule}"
    )
    assert shares_of_peak(settled("mine.py"), 1) == pytest.approx([1] * 10 + [0.1] * 26)


@pytest.mark.parametrize(("epochs", "steps"), [(12, 50), (100, 100)])
def test_the_warm_up_ends_on_twenty_images(epochs, steps):
    rates = shares_of_peak(settled("retinanet_relu", epochs=epochs), 10)
    assert rates.argmax() == steps - 1
    assert rates.max() == pytest.approx(1)
    assert rates[-1] < 0.11


@pytest.mark.parametrize("name", ["retinanet_relu", "detector_adashift_b", CONFIGS["upernet"]])
def test_a_run_of_a_few_steps_stays_far_below_its_peak(name):
    rates = shares_of_peak(settled(name, epochs=1), 6)
    assert 0 < rates.max() < 0.12


@pytest.mark.parametrize(
    "name",
    [
        "imagenet_adashift_b",
        "kitti_materials_relu",
        "classifier_adashift_b",
        CONFIGS["deeplab"],
        CONFIGS["upernet"],
        CONFIGS["classifier"],
        SWAPPED["rtmdet"],
    ],
)
def test_ten_epochs_reach_the_peak_and_decay(name):
    rates = shares_of_peak(settled(name, epochs=10), 50)
    assert rates.max() > 0.95
    assert rates.argmax() <= len(rates) / 10
    assert 0 <= rates[-1] < 0.06


@pytest.mark.parametrize(
    "name", [n for n in shipped_configs() if not re.search("compare|shapes", n)]
)
def test_a_full_recipe_is_as_written(name):
    cfg = read_shipped(name)
    epochs, per_epoch = cfg.train_cfg.max_epochs, 118_000 // 16
    assert (
        fit_schedule(cfg.param_scheduler, dict(max_epochs=epochs), epochs * per_epoch, per_epoch)
        == cfg.param_scheduler
    )


def test_a_run_uses_the_given_rate_and_the_fitted_schedule(projects):
    options = ["--epochs", 3, "--lr", 0.004, "--cfg-options", "default_hooks.logger.interval=1"]
    Path("mine.py").write_text(
        projects["retinanet"].config.read_text().replace("recipe_length = None", "")
    )
    assert (
        run("train", "mine.py", *projects["retinanet"].arguments("work"), "--no-validate", *options)
        == 0
    )
    rates = re.findall(
        r"Epoch\(train\).* lr: (\S+)", next(Path("work").glob("*/*.log")).read_text()
    )
    # Six steps of the shortest warm-up, which has 50, and the decay after two thirds of them.
    warm_up = np.linspace(1e-3, 1, 50)[:6] * [1, 1, 1, 1, 0.1, 0.1]
    assert list(map(float, rates)) == pytest.approx(4e-3 * warm_up, rel=1e-3)


@pytest.mark.parametrize(
    ("name", "size", "train_sizes", "test_sizes"),
    [
        ("retinanet_relu", 640, [(640, 640)], [(640, 640)]),
        (
            SWAPPED["rtmdet"],
            320,
            [(320, 320), (640, 640), (320, 320), (320, 320), (320, 320)],
            [(320, 320)] * 2,
        ),
        ("segmenter_adashift_b", 256, [(1024, 256), (256, 256)], [(1024, 256)]),
        ("kitti_materials_relu", 256, [[(8192, 256), (8192, 1024)], (256, 256)], []),
        ("classifier_adashift_b", 112, [112], [128, 112]),
    ],
)
def test_the_image_size_reaches_the_pipelines(name, size, train_sizes, test_sizes):
    cfg = prepare(read_shipped(name), Options(Purpose.BUILD, image_size=size)).cfg
    for split, expected in dict(train=train_sizes, val=test_sizes, test=test_sizes).items():
        steps = cfg[f"{split}_dataloader"].dataset.pipeline
        keys = ("scale", "img_scale", "crop_size", "size")
        assert [step[key] for step in steps for key in keys if key in step] == expected


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("epochs", "Did you mean --epochs?"),
        ("lr", "Did you mean --lr?"),
        ("num_workers", "Did you mean train_dataloader.num_workers?"),
        ("train_pipeline", "changes nothing"),
        ("colour", "no key 'colour'"),
        ("model.test_cfg.max_per_image", "Did you mean 'max_per_img'?"),
    ],
)
def test_a_key_that_nothing_reads_is_refused(key, message):
    with pytest.raises(InputError, match=re.escape(message)):
        prepare(read_shipped("retinanet_relu"), Options(Purpose.BUILD, cfg_options={key: 1}))


@pytest.mark.parametrize(
    "name",
    [
        "mmdet::detr/detr_r50_8xb2-150e_coco.py",
        "mmdet::pvt/retinanet_pvt-t_fpn_1x_coco.py",
        SWAPPED["yolox"],
        "mmseg::unet/unet-s5-d16_fcn_4xb4-40k_drive-64x64.py",
        CONFIGS["upernet"],
        "mmpretrain::resnet/resnet18_8xb16_cifar10.py",
        SWAPPED["efficientnet"],
    ],
)
def test_a_librarys_own_pipelines_read_a_folder_at_the_given_size(name):
    root, classes = folder_for(
        dict(mmdet="retinanet", mmseg="segmenter", mmpretrain="classifier")[name.partition(":")[0]]
    )
    options = Options(Purpose.TRAIN, data_root=str(root), image_size=96, work_dir="work")
    cfg = prepare(read_shipped(name), options).cfg
    dataset = DATASETS.build(cfg.train_dataloader.dataset)
    assert list(dataset.metainfo["classes"]) == classes
    assert all(max(dataset[index]["inputs"].shape) <= 96 for index in range(3))
    assert DATASETS.build(cfg.val_dataloader.dataset)[0]
