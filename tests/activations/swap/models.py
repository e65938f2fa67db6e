"""Small models of torchvision and timm, with statistics as after training."""

import timm
import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torchvision import models

SIDE = 64
_TINY = dict(img_size=SIDE, embed_dim=16, num_classes=10)


def _narrow_resnet():
    return models.ResNet(models.resnet.Bottleneck, [1, 1, 1, 1], 10, width_per_group=8)


BUILDERS = {
    "resnet": _narrow_resnet,
    "mobilenet_v2": lambda: models.mobilenet_v2(width_mult=0.25, num_classes=10),
    "mobilenet_v3": lambda: models.mobilenet_v3_small(width_mult=0.5, num_classes=10),
    "vgg": lambda: nn.Sequential(*models.vgg.make_layers([8, "M", 8, 8, "M", 16, 16])),
    "swin": lambda: models.SwinTransformer([4, 4], 16, [2, 1], [2, 2], [4, 4], num_classes=10),
    "vit": lambda: models.VisionTransformer(SIDE, 16, 2, 2, 16, 32, num_classes=10),
    "timm_efficientnet": lambda: timm.create_model("test_efficientnet", num_classes=10),
    "timm_convnext": lambda: timm.create_model("test_convnext", num_classes=10, ls_init_value=1),
    "timm_darknet": lambda: timm.create_model("darknet17", num_classes=10),
    "timm_vit": lambda: timm.models.VisionTransformer(**_TINY, depth=2, num_heads=2),
    "timm_swin": lambda: timm.models.SwinTransformer(
        **_TINY, depths=(2, 1), num_heads=(2, 2), window_size=4
    ),
}


def images(count=4):
    return torch.randn(count, 3, SIDE, SIDE)


def settled(model, x=None):
    norms = [module for module in model.modules() if isinstance(module, _BatchNorm)]
    for norm in norms:
        norm.momentum = 1
        # Positive offsets keep a random network from magnifying every difference.
        norm.bias.data.uniform_(0, 1)
        norm.weight.data.uniform_(0.5, 1)
    with torch.no_grad():
        model.train()(images(16) if x is None else x)
    for norm in norms:
        norm.momentum = 0.1
    return model.eval()


def stock(name):
    model = BUILDERS[name]()
    if name == "vit":  # It starts at zero.
        nn.init.normal_(model.heads.head.weight)
    return settled(model)


def distance(found, expected):
    return ((found - expected).norm() / expected.norm()).item()
