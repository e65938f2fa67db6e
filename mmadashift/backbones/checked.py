"""The base of backbones that check the weights they are given."""

from collections.abc import Sequence
from typing import Any, ClassVar

from mmengine.model import BaseModule
from torch import nn

from ..activations.record import FORMAT_VERSION, RECORD_KEY, write_record
from ..activations.sites import Site
from ..activations.swap.curves import curve_named
from ..activations.swap.matching import Matcher
from ..activations.swap.starts import hand_over
from ..checkpoints.loading import init_steps, is_pretrained, load_backbone
from ..checkpoints.migration import migrate
from ..checkpoints.reading import Weights, with_prefix, without_prefix
from ..checkpoints.rules import check_backbone_weights


class CheckedBackbone(BaseModule):
    """Matches its layers to the weights, or refuses them, whichever loader brings them."""

    # Torch stores this beside the weights.
    _version = FORMAT_VERSION

    init_cfg: Any
    matcher: Matcher
    default_init_cfg: Sequence[dict[str, Any]]
    stock_activation: ClassVar[type[nn.Module]]

    @property
    def stock_curve(self) -> Any:
        return curve_named(self.stock_activation.__name__)

    def activation_sites(self) -> list[Site]:
        raise NotImplementedError

    def rename_weights(self, weights: Weights) -> Weights:
        """Translate other libraries' names for this architecture into ours."""
        return weights

    def init_weights(self) -> None:
        if self.is_init:
            return
        configured = self.init_cfg
        steps = init_steps(configured)
        # mmengine's own Pretrained needs the exact prefix, so it gets the other steps only.
        others = [step for step in steps if not is_pretrained(step)]
        self.init_cfg = others or list(self.default_init_cfg)
        super().init_weights()
        self.init_cfg = configured
        for step in filter(is_pretrained, steps):
            load_backbone(self, step.get("checkpoint"), step.get("prefix"))

    def _save_to_state_dict(self, destination: Weights, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        # Not a buffer, which hooks average over ranks; and tracing, which keeps vars, wants none.
        signatures = {
            site.name: site.signature
            for site in self.activation_sites()
            if site.signature != self.stock_activation.__name__
        }
        if signatures and not keep_vars:
            destination[prefix + RECORD_KEY] = write_record(signatures)

    def _load_from_state_dict(self, state_dict: Weights, prefix: str, *args: Any) -> None:
        given = without_prefix(state_dict, prefix)
        weights = migrate(self.rename_weights(given))
        new = check_backbone_weights(self, weights)
        for site in self.activation_sites():
            hand_over(
                site.activation, weights, f"{site.name}.", self.matcher, site in new, new.get(site)
            )
        # The record describes this model, so it is checked and never loaded.
        weights.pop(RECORD_KEY, None)
        # In place: torch and mmengine hand this same dict on to the children.
        for key in given:
            del state_dict[prefix + key]
        state_dict.update(with_prefix(weights, prefix))
        super()._load_from_state_dict(state_dict, prefix, *args)
