"""Narrow versions of the three libraries' own configs, on the tiny projects' data."""

import copy
import json
import shutil

from mmengine.config import Config
from mmengine.registry import MODELS, init_default_scope

from mmadashift.config.classes import adopt_classes
from mmadashift.config.options import Options, Purpose
from mmadashift.config.reading import find_config
from mmadashift.config.start import Start
from mmadashift.tasks import task_of

from .backbones.narrow import VIT

CONFIGS = dict(
    faster_rcnn="mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py",
    mask_rcnn="mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py",
    fcos="mmdet::fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py",
    deeplab="mmseg::deeplabv3plus/deeplabv3plus_r50-d8_4xb2-40k_cityscapes-512x1024.py",
    upernet="mmseg::convnext/convnext-tiny_upernet_8xb2-amp-160k_ade20k-512x512.py",
    classifier="mmpretrain::resnet/resnet50_8xb32_in1k.py",
)
# Those whose backbones have no counterpart of ours.
SWAPPED = dict(
    rtmdet="mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py",
    yolox="mmdet::yolox/yolox_s_8xb8-300e_coco.py",
    swin_mask_rcnn="mmdet::swin/mask-rcnn_swin-t-p4-w7_fpn_1x_coco.py",
    resnext="mmdet::faster_rcnn/faster-rcnn_x101-32x4d_fpn_1x_coco.py",
    regnet="mmpretrain::regnet/regnetx-400mf_8xb128_in1k.py",
    segformer="mmseg::segformer/segformer_mit-b0_8xb2-160k_ade20k-512x512.py",
    unet="mmseg::unet/unet-s5-d16_fcn_4xb4-160k_cityscapes-512x1024.py",
    mobilenet_v3="mmpretrain::mobilenet_v3/mobilenet-v3-small-050_8xb128_in1k.py",
    efficientnet="mmpretrain::efficientnet/efficientnet-b0_8xb32_in1k.py",
    vit="mmpretrain::vision_transformer/vit-base-p16_64xb64_in1k.py",
)
WIDTHS = [16, 32, 64, 128]
_RESNET = dict(stem_channels=4, base_channels=4)
_RCNN = dict(
    backbone=_RESNET,
    neck=dict(in_channels=WIDTHS, out_channels=8),
    rpn_head=dict(in_channels=8, feat_channels=8),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=8), bbox_head=dict(in_channels=8, fc_out_channels=8)
    ),
    test_cfg=dict(rpn=dict(max_per_img=20), rcnn=dict(score_thr=0.0, max_per_img=3)),
)
_MASKS = dict(
    mask_roi_extractor=dict(out_channels=8), mask_head=dict(in_channels=8, conv_out_channels=8)
)
_HEAD = dict(channels=8, num_classes=20)
_YOLO = dict(
    backbone=dict(deepen_factor=0.1, widen_factor=0.125),
    neck=dict(in_channels=WIDTHS[1:], out_channels=8, num_csp_blocks=1),
    bbox_head=dict(in_channels=8, feat_channels=8, stacked_convs=1, num_classes=3),
)
_MODELS = dict(
    faster_rcnn=_RCNN,
    mask_rcnn=dict(_RCNN, roi_head=_RCNN["roi_head"] | _MASKS),
    fcos=dict(
        backbone=_RESNET,
        neck=dict(in_channels=WIDTHS, out_channels=32),
        bbox_head=dict(in_channels=32, feat_channels=64, stacked_convs=1),
        test_cfg=dict(score_thr=0.0, max_per_img=3),
    ),
    deeplab=dict(
        data_preprocessor=dict(size=(64, 64)),
        backbone=_RESNET,
        decode_head=dict(_HEAD, in_channels=128, c1_in_channels=16, c1_channels=4),
        auxiliary_head=dict(_HEAD, in_channels=64),
    ),
    upernet=dict(
        data_preprocessor=dict(size=(64, 64)),
        backbone=dict(arch=dict(_delete_=True, depths=[1, 1, 2, 1], channels=WIDTHS)),
        decode_head=dict(_HEAD, in_channels=WIDTHS),
        auxiliary_head=dict(_HEAD, in_channels=64),
        test_cfg=dict(crop_size=(48, 48), stride=(40, 40)),
    ),
    classifier=dict(backbone=_RESNET, head=dict(in_channels=128)),
    rtmdet=dict(_YOLO, test_cfg=dict(score_thr=0.0, min_bbox_size=-1, max_per_img=3)),
    yolox=dict(_YOLO, test_cfg=dict(score_thr=0.0)),
    swin_mask_rcnn=dict(
        _RCNN,
        backbone=dict(embed_dims=16, depths=[2, 1, 1, 1], num_heads=[1] * 4, convert_weights=False),
        roi_head=_RCNN["roi_head"] | _MASKS,
    ),
    resnext=dict(_RCNN, backbone=dict(_RESNET, depth=50, groups=2, base_width=2)),
    regnet=dict(),
    segformer=dict(
        data_preprocessor=dict(size=(64, 64)),
        backbone=dict(embed_dims=16, num_heads=[1, 2, 4, 8], num_layers=[1] * 4),
        decode_head=dict(_HEAD, in_channels=WIDTHS),
    ),
    unet=dict(
        data_preprocessor=dict(size=(64, 64), test_cfg=dict(size_divisor=16)),
        backbone=dict(base_channels=2),
        decode_head=dict(_HEAD, in_channels=2),
        auxiliary_head=dict(_HEAD, in_channels=4),
        test_cfg=dict(mode="whole"),
    ),
    mobilenet_v3=dict(),
    efficientnet=dict(),
    vit=dict(
        backbone=dict(arch=dict(_delete_=True, **VIT["arch"])),
        head=dict(in_channels=16, hidden_dim=None),
    ),
)
_PROJECTS = dict(mmdet="retinanet", mmseg="kitti_materials", mmpretrain="imagenet")


def narrow_model(name):
    return copy.deepcopy(_MODELS[name])


def stock_config(name, projects, folder):
    """Returns the config, which trains two steps, and the project whose data it has."""
    cfg = Config.fromfile(find_config((CONFIGS | SWAPPED)[name]))
    project = projects[_PROJECTS[cfg.default_scope]]
    cfg.merge_from_dict(dict(model=narrow_model(name)))
    init_default_scope(cfg.default_scope)
    if cfg.default_scope == "mmdet":
        if name in ("rtmdet", "yolox"):
            _drop_mosaics(cfg)
        _use_shapes(cfg, project, folder)
        if name in SWAPPED or name == "mask_rcnn":
            adopt_classes(cfg, Options(Purpose.TRAIN), task_of(cfg), Start())
    else:
        tiny = project.whole_config()
        for split in ("train", "val", "test"):
            cfg[f"{split}_dataloader"] = tiny[f"{split}_dataloader"]
    cfg.recipe_length = None
    if cfg.default_scope == "mmseg":
        cfg.train_cfg.max_iters = 2
    else:
        cfg.train_cfg.max_epochs = 1
    return cfg, project


def stock_model(cfg):
    init_default_scope(cfg.default_scope)
    return MODELS.build(copy.deepcopy(cfg.model))


def _drop_mosaics(cfg):
    """They take longer than the model. The average of the weights stays."""
    plain = Config.fromfile(find_config(CONFIGS["fcos"]))
    for split in ("train", "val", "test"):
        cfg[f"{split}_dataloader"] = plain[f"{split}_dataloader"]
    cfg.custom_hooks = [hook for hook in cfg.custom_hooks if hook.type == "EMAHook"]
    cfg.param_scheduler, cfg.train_cfg.dynamic_intervals = None, None
    cfg.optim_wrapper.optimizer.lr = 1e-4


def _use_shapes(cfg, project, folder):
    data = shutil.copytree(project.data, folder / "shapes")
    for file in data.glob("annotations/*.json"):
        content = json.loads(file.read_text())
        for annotation in content["annotations"]:
            x, y, width, height = annotation["bbox"]
            annotation["segmentation"] = [[x, y, x + width, y, x + width, y + height]]
        file.write_text(json.dumps(content))
    for split in ("train", "val", "test"):
        loader = cfg[f"{split}_dataloader"]
        loader.num_workers, loader.dataset.data_root = 0, str(data)
        next(s for s in loader.dataset.pipeline if s.type == "Resize").scale = (96, 96)
    for evaluator in (cfg.val_evaluator, cfg.test_evaluator):
        evaluator.ann_file = str(data / "annotations/instances_val2017.json")
