"""A model of any of the three libraries, with its activations swapped as it is built."""

import copy
import inspect
import logging
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from mmengine.registry import MODELS
from mmengine.structures import BaseDataElement
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from ..activations.act_cfg import ActConfig
from ..activations.swap.any_model import watch_loading
from ..activations.swap.matching import Matcher
from ..activations.swap.placing import Plan
from ..activations.swap.tracing import Trace, trace
from ..checkpoints.loading import refuse_foreign_layers
from ..checkpoints.reading import without_prefix
from ..errors import InputError, abridge
from .stock_configs import has_our_backbone

# For a backbone that names no size of its own. Most take the first.
_SIDES = (224, 256, 384, 512)

logger = logging.getLogger("mmadashift")


def SwappedModel(
    stock_type: Any,
    swap_cfg: ActConfig,
    neck_and_head: bool = False,
    swap_frozen: Sequence[str] = (),
    **options: Any,
) -> nn.Module:
    """Returns the stock model itself, so its class and its keys stay.

    Args:
        stock_type: The type of the model to build.
        swap_cfg: A scheme, or one layer's config.
        neck_and_head: Swap beyond the backbone too.
        swap_frozen: Activations to swap although they are frozen, since the weights have them.
        **options: The stock model's. `backbone.strength` and `backbone.match` are as in our
            backbones.
    """
    backbone_cfg = options["backbone"] = copy.copy(options["backbone"])
    is_ours = has_our_backbone(options)
    take = backbone_cfg.get if is_ours else backbone_cfg.pop
    strength, match = take("strength", None), take("match", True)
    model: Any = MODELS.build(dict(options, type=stock_type))
    # Some backbones freeze their stages only here.
    model.train()
    has_frozen_norms = any(map(_is_frozen_norm, _learning_stages(model.backbone)))

    root = model if neck_and_head else model.backbone
    prefix = "" if neck_and_head else "backbone."
    plan = Plan(
        root,
        _trace(root, model.backbone, backbone_cfg),
        swap_cfg,
        lambda path: not (is_ours and path.startswith("backbone.")),
        match=match,
        is_trained=lambda path: any(f"{n}.".startswith(f"{prefix}{path}.") for n in swap_frozen),
    )
    plan.left.pop("that were not chosen", None)
    if not (plan.has_it_already or is_ours):
        plan.require_any()
    plan.apply()
    logger.info(plan.report())

    matcher = Matcher(root, strength, match)
    watch_loading(root, plan.placed, matcher, must_keep=has_frozen_norms)
    if not is_ours:
        model.backbone._register_load_state_dict_pre_hook(_check_weights, with_module=True)
    if type(model.backbone).__name__ == "TIMMBackbone" and (
        backbone_cfg.get("pretrained") or backbone_cfg.get("checkpoint_path")
    ):  # It has loaded them while it was built.
        inside = set(model.backbone.modules())
        for each in (each for each in plan.placed if each.layer in inside):
            matcher.expect(each.layer, each.stock)
    return model


def _trace(root: nn.Module, backbone: nn.Module, backbone_cfg: Any) -> Trace:
    convs = (m for m in backbone.modules() if isinstance(m, nn.Conv2d))
    named = backbone_cfg.get("in_channels")
    channels = dict.fromkeys(
        [named if isinstance(named, int) else 3, *(m.in_channels for m in convs)]
    )
    failures = []
    for count in list(channels)[:2]:
        for size in _sizes(backbone, backbone_cfg):
            images = torch.zeros(1, count, *size)
            try:
                return trace(root, partial(_run, root, backbone, images), batch_size=1)
            except Exception as error:  # Each backbone has its own way to refuse a size.
                failures.append(f"{type(error).__name__}: {error}".splitlines()[0])
    raise InputError(
        f"Cannot find the activations of {type(root).__name__}, since it does not run on an "
        f"image alone ({failures[0]}). Build it yourself and call mmadashift.swap_activations."
    )


def _run(root: nn.Module, backbone: nn.Module, images: torch.Tensor) -> None:
    if root is backbone:
        # Those for masked pretraining need a mask, and take None for it.
        _, *others = inspect.signature(root.forward).parameters.values()
        root(images, *(None for p in others if p.default is p.empty and p.kind < p.VAR_POSITIONAL))
        return
    size = tuple(images.shape[2:])
    shapes = dict.fromkeys(("img_shape", "ori_shape", "pad_shape", "batch_input_shape"), size)
    root(images, [BaseDataElement(metainfo=dict(shapes, scale_factor=(1.0, 1.0)))], mode="tensor")


def _sizes(backbone: nn.Module, backbone_cfg: Any) -> Iterator[tuple[int, ...]]:
    named = backbone_cfg.get("img_size") or getattr(backbone, "img_size", None)
    for size in filter(None, (named, *_SIDES)):
        yield (size, size) if isinstance(size, int) else tuple(size)


def _learning_stages(backbone: nn.Module) -> Iterator[nn.Module]:
    """The children of each module that has a convolution that learns."""
    for module in backbone.modules():
        children = list(module.children())
        if any(isinstance(c, nn.Conv2d) and c.weight.requires_grad for c in children):
            yield from children


def _is_frozen_norm(module: nn.Module) -> bool:
    return isinstance(module, _BatchNorm) and not module.training


def _check_weights(backbone: nn.Module, weights: Any, prefix: str, *_: Any) -> None:
    """mmengine would only warn, and train from random weights."""
    given = without_prefix(weights, prefix)
    refuse_foreign_layers(backbone, given)
    # Under a prefix, an empty part only says that this loading is meant for another.
    if (given or not prefix) and given.keys().isdisjoint(backbone.state_dict()):
        raise InputError(
            f"The checkpoint has none of the weights of {type(backbone).__name__}, whose keys "
            f"start with {abridge(list(backbone.state_dict()), 2)}. "
            "Use weights that were saved for this library's class."
        )
