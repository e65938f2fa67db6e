"""Every shipped config, and every row of every comparison list."""

import copy

import pytest
import torch
from mmdet.testing import demo_mm_inputs
from mmengine.dataset import Compose
from mmengine.model import revert_sync_batchnorm
from mmengine.optim import build_optim_wrapper
from mmengine.registry import MODELS
from mmengine.structures import PixelData
from mmpretrain.structures import DataSample
from mmseg.structures import SegDataSample

from mmadashift.config.comparison_lists import select_row
from mmadashift.shipped import shipped_configs

from ..backbones.test_every_backbone import NARROW_CONVNEXT
from ..sampling import slow
from ..tiny import experiment, read_shipped, run


def distinct_models():
    seen = {}
    for name in shipped_configs():
        for row in read_shipped(name).get("rows", [None]):
            cfg = copy.deepcopy(read_shipped(name))
            activation = select_row(cfg, row).get("activation", cfg.model.backbone.act_cfg)
            cfg.model.backbone.act_cfg = activation
            seen.setdefault(str(cfg.model), (name, row))
    return list(seen.values())


def tiny_batch(scope):
    if scope == "mmdet":
        batch = demo_mm_inputs(2, [[3, 64, 64]] * 2)
        for sample in batch["data_samples"]:
            sample.gt_instances.labels.zero_()
        return batch
    if scope == "mmseg":
        label = PixelData(data=torch.randint(2, (1, 32, 32)))
        samples = [SegDataSample(gt_sem_seg=label.clone()) for _ in range(2)]
    else:
        samples = [DataSample().set_gt_label(label) for label in range(2)]
    return dict(inputs=list(torch.randint(256, (2, 3, 32, 32))), data_samples=samples)


def narrow(cfg):
    """Few channels and blocks. The parts after the backbone get the widths that it then has."""
    backbone = cfg.model.backbone
    if "ConvNeXt" in backbone.type:
        backbone.update(NARROW_CONVNEXT)
    elif "ResNet" not in backbone.type:
        backbone.widen_factor = 0.5 if "Shuffle" in backbone.type else 0.1
    else:
        shallowest = 11 if "CIFAR" in backbone.type else 14
        backbone.depth = 18 if backbone.depth in (18, 34) else shallowest
        backbone.update(stem_channels=4, base_channels=4)
    with torch.no_grad():
        stock = MODELS.build(dict(backbone, act_cfg="stock")).eval()
        widths = [y.shape[1] for y in stock(torch.zeros(1, 3, 32, 32))]
    if cfg.default_scope == "mmdet":
        cfg.model.neck.update(in_channels=widths, out_channels=32)
        cfg.model.bbox_head.update(in_channels=32, feat_channels=32, stacked_convs=1)
    elif cfg.default_scope == "mmseg":
        cfg.model.decode_head.update(in_channels=widths, channels=8)
    else:
        cfg.model.head.in_channels = widths[-1]


@pytest.mark.parametrize("is_narrow", [True, slow(False)], ids=["narrow", "full"])
@pytest.mark.parametrize(("name", "row"), distinct_models())
def test_a_step_reaches_every_trainable_parameter(name, row, is_narrow):
    cfg = experiment(name, row)
    if is_narrow:
        narrow(cfg)
    if cfg.default_scope == "mmseg":
        cfg.model.data_preprocessor.size = (32, 32)
    model = MODELS.build({"data_preprocessor": cfg.get("data_preprocessor"), **cfg.model}).train()
    model = revert_sync_batchnorm(model)
    wrapper = build_optim_wrapper(model, cfg.optim_wrapper)
    # Keep the gradients, to look at them.
    wrapper.zero_grad = lambda: None
    losses = model.train_step(tiny_batch(cfg.default_scope), wrapper)
    assert losses["loss"].isfinite()
    trainable = {name: p for name, p in model.named_parameters() if p.requires_grad}
    optimised = {id(p) for group in wrapper.optimizer.param_groups for p in group["params"]}
    assert [n for n, p in trainable.items() if p.grad is None or id(p) not in optimised] == []
    assert all(parameter.isfinite().all() for parameter in trainable.values())


@pytest.mark.parametrize("name", shipped_configs())
def test_every_config_is_seeded_and_scales_its_rate(name):
    assert read_shipped(name).randomness == dict(seed=0, deterministic=True)
    assert read_shipped(name).auto_scale_lr.enable


@pytest.mark.parametrize(
    "name", [name for name in shipped_configs() if name.startswith("imagenet")]
)
def test_imagenet_pipelines_run(projects, name):
    cfg = experiment(name)
    for loader in (cfg.train_dataloader, cfg.test_dataloader):
        sample = Compose(loader.dataset.pipeline)(
            dict(img_path=str(projects["imagenet"].val_images[0]))
        )
        assert sample["inputs"].shape == (3, 224, 224)


@pytest.mark.parametrize("name", ["compare_coco_retinanet", "compare_kitti_materials"])
def test_each_row_takes_the_last_checkpoint_of_its_imagenet_row(name):
    for row in read_shipped(name).rows:
        backbone = experiment(name, row).model.backbone
        source = experiment("compare_imagenet_resnet50", row)
        assert backbone.act_cfg == source.model.backbone.act_cfg
        last = f"work_dirs/compare_imagenet_resnet50/{row}/epoch_{source.train_cfg.max_epochs}.pth"
        assert backbone.init_cfg.checkpoint == last


@pytest.mark.parametrize(
    ("name", "row", "millions"),
    [
        ("compare_coco_retinanet", "meta-acon", 37.9),
        ("compare_kitti_materials", "meta-acon", 31.9),
        ("compare_cifar10_fractional", "fractional-relu", 11.2),
    ],
)
def test_parameters_round_to_the_published_figure(name, row, millions):
    model = MODELS.build(experiment(name, row).model)
    count = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
    assert count / 1e6 == pytest.approx(millions, abs=0.05)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["compare_cifar100_gates"], "needs --row. Its rows are unshifted-sigmoid"),
        (["compare_cifar100_gates", "--row", "b-gleu"], "Did you mean 'b-gelu'?"),
        (["imagenet_relu", "--row", "relu"], "has no rows"),
    ],
)
def test_a_wrong_row_is_named(arguments, message, capsys):
    assert run("train", *arguments) == 1
    assert message in capsys.readouterr().err


def test_a_row_without_its_imagenet_checkpoint_says_what_to_do(projects, capsys):
    data = ["--data-root", projects["kitti_materials"].data]
    assert run("train", "compare_kitti_materials", "--row", "smu", *data) == 1
    error = capsys.readouterr().err
    assert "compare_imagenet_resnet50/smu/epoch_130.pth" in error
    assert "--pretrained" in error
