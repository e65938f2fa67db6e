"""Tells a layer, as weights are loaded, whether they were trained with it."""

from typing import Any

from torch import Tensor, nn

from ...errors import InputError
from ..adashift import MATCHED_KEYS, AdaShift
from ..base import Activation
from ..record import ITSELF, RECORD_KEY, read_record
from .curves import Curve
from .matching import Matcher
from .origins import is_waiting, learned, recorded_curve, require_sharpness


def hand_over(
    layer: nn.Module,
    weights: dict[str, Tensor],
    prefix: str,
    matcher: Matcher,
    is_new: bool,
    origin: Curve | None,
) -> None:
    """Call this before `layer` loads its part of `weights`, whose keys begin with `prefix`."""
    if is_new:
        matcher.expect(layer, origin)
        weights.pop(prefix + RECORD_KEY, None)
    else:
        matcher.forget(layer)
        if isinstance(layer, AdaShift):
            layer.complete(weights, prefix)
    if is_new or not layer.state_dict():
        for name in MATCHED_KEYS:
            weights.pop(prefix + name, None)


def unmatched_advice(layer: nn.Module, matcher: Matcher) -> str:
    """Why a start with frozen BatchNorm is refused."""
    is_off = isinstance(layer, AdaShift) and not matcher.is_on
    return (
        f"{'The layer is not' if is_off else 'The layer cannot be'} matched to them, and with "
        "BatchNorm frozen they cannot adapt. "
        f"{'Drop model.backbone.match=False' if is_off else 'Choose an AdaShift scheme or silu'}, "
        "pass weights trained with this activation through --pretrained, or let BatchNorm learn "
        "(--cfg-options model.backbone.norm_eval=False model.backbone.norm_cfg.requires_grad=True"
        "), which ruins Caffe-style weights."
    )


class SiteStart:
    """Watches the loading of one swapped layer, and of the weight that feeds it.

    Args:
        path, source: Their names in `model`.
        stock: The activation of weights that have no record here.
        must_keep: Refuse weights that the layer cannot be matched to.
    """

    def __init__(
        self,
        model: nn.Module,
        path: str,
        source: str,
        stock: Curve,
        matcher: Matcher,
        must_keep: bool = False,
    ) -> None:
        self.layer: Any = model.get_submodule(path)
        self.stock, self.matcher, self.must_keep = stock, matcher, must_keep
        # The smallest module with both sees every loading that has both, under its final names.
        shared = path.rpartition(".")[0]
        while shared and not source.startswith(f"{shared}."):
            shared = shared.rpartition(".")[0]
        self.path, self.source = (name.removeprefix(f"{shared}.") for name in (path, source))
        model.get_submodule(shared)._register_load_state_dict_pre_hook(self._before_load)

    def _before_load(
        self, weights: Any, prefix: str, metadata: Any, strict: bool, missing: list[str], *_: Any
    ) -> None:
        layer: Activation = self.layer
        own = f"{prefix}{self.path}."
        entries = {key.removeprefix(own): v for key, v in weights.items() if key.startswith(own)}
        if not entries and prefix + self.source not in weights:
            return
        record = read_record(entries)
        signature = record.sites.get(ITSELF, "") if record else layer.signature
        origin: Curve | None = self.stock
        is_new = not entries or is_waiting(entries)
        # Another layer's learned parameters are refused by the layer itself.
        if not is_new and signature != layer.signature and not learned(entries):
            is_new, origin = True, recorded_curve(signature, entries)
        if not is_new:
            require_sharpness(layer, entries, record, own[:-1])
        elif self.must_keep and not self.matcher.can_keep(layer, origin):
            raise InputError(
                f"The weights at {own[:-1]} were trained with another activation than "
                f"{layer.signature}. {unmatched_advice(layer, self.matcher)}"
            )
        elif not learned(layer.state_dict()):
            # Nothing else would show that these weights are not the layer's.
            missing.append(own + RECORD_KEY)
        hand_over(layer, weights, own, self.matcher, is_new, origin)
