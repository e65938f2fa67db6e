"""A model of any of the three libraries, with its activations swapped as it is built."""

import copy
import inspect
import logging
from collections.abc import Iterator, Sequence
from typing import Any

from mmengine.registry import MODELS
from mmengine.structures import BaseDataElement
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from ..activations.act_cfg import ActConfig
from ..activations.record import without_prefix
from ..activations.sites import probes
from ..activations.sites.matching import match_layers
from ..activations.sites.site import MatchOptions
from ..activations.swap.placing import NOT_CHOSEN, SAME, Swap, layer_of
from ..activations.swap.tracing import trace_first
from ..errors import InputError, abridge
from .stock_configs import has_our_backbone

logger = logging.getLogger("mmadashift")


def SwappedModel(
    stock_type: Any,
    swap_cfg: ActConfig,
    neck_and_head: bool = False,
    swap_frozen: Sequence[str] = (),
    **options: Any,
) -> nn.Module:
    """Build a model and swap its activations. Its class and its keys stay.

    Args:
        stock_type: The type of the model to build.
        swap_cfg: A scheme, or one layer's config.
        neck_and_head: Swap beyond the backbone too.
        swap_frozen: Activations to swap although they are frozen, since the weights have them.
            Each is given by its own name, or by the key of the weight before it.
        **options: The stock model's. `backbone.strength` and `backbone.match` are as in our
            backbones.
    """
    backbone_cfg = options["backbone"] = copy.copy(options["backbone"])
    is_ours = has_our_backbone(options)
    take = backbone_cfg.get if is_ours else backbone_cfg.pop
    matching = MatchOptions(take("strength", None), take("match", True))
    model: Any = MODELS.build(dict(options, type=stock_type))
    # Some backbones freeze their stages only here.
    model.train()
    root, prefix = (model, "") if neck_and_head else (model.backbone, "backbone.")
    advice = "Build it yourself and call mmadashift.swap_activations."
    traced, probe = trace_first(root, _probes(root, model.backbone, backbone_cfg), advice)
    config = layer_of(swap_cfg)

    def is_trained(path: str, source: str | None) -> bool:
        return any(
            f"{n}.".startswith((f"{prefix}{path}.", f"{prefix}{source}.")) for n in swap_frozen
        )

    def choose(path: str, source: str | None) -> Any:
        return None if is_ours and path.startswith("backbone.") else config

    swap = Swap(root, traced, choose, matching, is_trained)
    swap.left.pop(NOT_CHOSEN, None)
    if not (SAME in swap.left or is_ours):
        swap.require_any()
    has_frozen_norms = any(map(_is_frozen_norm, _learning_stages(model.backbone)))
    for site in swap.sites:
        site.has_frozen_norm = has_frozen_norms
    swap.apply(probe)
    logger.info(swap.report())
    if not is_ours:
        # The backbone may load its weights by itself.
        vars(model.backbone)[probes.ATTRIBUTE] = _for_backbone(model.backbone, probe.args[0])
        model.backbone._register_load_state_dict_pre_hook(_require_own_weights, with_module=True)
    if type(model.backbone).__name__ == "TIMMBackbone" and (
        backbone_cfg.get("pretrained") or backbone_cfg.get("checkpoint_path")
    ):  # It has loaded them while it was built.
        inside = set(model.backbone.modules())
        origins = {layer: stock for layer, stock in swap.layers.items() if layer in inside}
        logger.info(match_layers(model.backbone, origins))
    return model


def _probes(root: nn.Module, backbone: nn.Module, config: Any) -> Iterator[probes.Probe]:
    """The calls that `root`, a backbone or a whole model, may take."""
    for probe in probes.image_probes(backbone, config.get("in_channels"), config.get("img_size")):
        (images,) = probe.args
        keys = ("img_shape", "ori_shape", "pad_shape", "batch_input_shape")
        facts = dict(dict.fromkeys(keys, images.shape[2:]), scale_factor=(1.0, 1.0))
        whole = probes.Probe([images, [BaseDataElement(metainfo=facts)]], dict(mode="tensor"))
        yield _for_backbone(backbone, images) if root is backbone else whole


def _for_backbone(backbone: nn.Module, images: probes.Noise) -> probes.Probe:
    # Those for masked pretraining need a mask, and take None for it.
    _, *others = inspect.signature(backbone.forward).parameters.values()
    masks = [None for p in others if p.default is p.empty and p.kind < p.VAR_POSITIONAL]
    return probes.Probe([images, *masks], {})


def _learning_stages(backbone: nn.Module) -> Iterator[nn.Module]:
    """The children of each module that has a convolution that learns."""
    for module in backbone.modules():
        children = list(module.children())
        if any(isinstance(c, nn.Conv2d) and c.weight.requires_grad for c in children):
            yield from children


def _is_frozen_norm(module: nn.Module) -> bool:
    return isinstance(module, _BatchNorm) and not module.training


def _require_own_weights(backbone: nn.Module, weights: Any, prefix: str, *_: Any) -> None:
    """Refuse weights of another class. mmengine would only warn, and train from random ones."""
    given = without_prefix(weights, prefix)
    # Under a prefix, an empty part only says that this loading is meant for another.
    if (given or not prefix) and given.keys().isdisjoint(backbone.state_dict()):
        raise InputError(
            f"The checkpoint has none of the weights of {type(backbone).__name__}, whose keys "
            f"start with {abridge(list(backbone.state_dict()), 2)}. "
            "Use weights that were saved for this library's class."
        )
