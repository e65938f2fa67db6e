"""The base of backbones that give each site an activation of its own."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

from mmengine.model import BaseModule
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from ..activations.base import Activation
from ..activations.record import (
    FORMAT_VERSION,
    RECORD_KEY,
    Weights,
    signature_of,
    with_prefix,
    without_prefix,
    write_record,
)
from ..activations.schemes import LayerConfig
from ..activations.sites.curves import curve_named
from ..activations.sites.installing import build_layer, install
from ..activations.sites.passes import draws_apart
from ..activations.sites.probes import Noise, Probe
from ..activations.sites.site import MatchOptions, Site, sites_in
from ..checkpoints.architecture import require_same_architecture
from ..checkpoints.loading import init_steps, is_pretrained, load_backbone
from ..checkpoints.migration import migrate
from ..errors import InputError

_PROBE_SIDE = 128


class SitedBackbone(BaseModule):
    """A subclass builds the stock backbone, lists its `sites`, and calls `place_activations`."""

    # Torch stores this beside the weights.
    _version = FORMAT_VERSION

    init_cfg: Any
    default_init_cfg: Sequence[dict[str, Any]]
    stock_activation: ClassVar[type[nn.Module]]
    # Offered to each layer that takes them.
    layer_defaults: ClassVar[dict[str, Any]] = dict(inplace=True)

    def sites(self) -> Iterator[Site]:
        """Describe each site with `site`, from first to last."""
        raise NotImplementedError

    def rename_weights(self, weights: Weights) -> Weights:
        """Translate other libraries' names for this architecture into ours."""
        return weights

    def site(self, stage: int, role: str, path: str, weighted: nn.Module, norm: nn.Module) -> Site:
        """Describe the site that `weighted`, a convolution or a linear layer, and `norm` feed."""
        names = self._names
        has_conv = isinstance(weighted, nn.Conv2d)
        is_held = getattr(self, "norm_eval", False) and isinstance(norm, _BatchNorm)
        return Site(
            path,
            len(weighted.get_parameter("weight")),
            curve_named(self.stock_activation.__name__),
            f"{names[weighted]}.weight",
            (names[norm],) if has_conv else (),
            has_conv=has_conv,
            role=role,
            stage=stage,
            is_frozen=stage <= self.frozen_stages,
            has_frozen_norm=is_held or not any(p.requires_grad for p in norm.parameters()),
        )

    def place_activations(
        self, layers: Mapping[str, LayerConfig], stock_stages: int, options: MatchOptions
    ) -> None:
        self._names = {module: name for name, module in self.named_modules()}
        first = next(module for module in self._names if isinstance(module, nn.Conv2d))
        probe = Probe([Noise((2, first.in_channels, _PROBE_SIDE, _PROBE_SIDE))], {})
        stock, stage = dict(type=self.stock_activation), 0
        with draws_apart():
            # One by one, since a later site may depend on the layer at an earlier one.
            for site in self.sites():
                stage = site.stage or 0
                config = stock if stage <= stock_stages else layers.get(site.role, stock)
                layer = build_layer(self, site, config, **self.layer_defaults)
                install(self, {site.path: layer}, options, probe)
        del self._names
        if not -1 <= stock_stages <= stage:
            raise InputError(f"stock_stages must lie between -1 and {stage}, got {stock_stages}")
        self.stock_stages = stock_stages
        self._freeze_activations()

    def train(self, mode: bool = True) -> "SitedBackbone":
        super().train(mode)
        self._freeze_activations()
        # The stock backbones return None, which breaks `model = model.eval()`.
        return self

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

    def _freeze_activations(self) -> None:
        for _, layer, site in sites_in(self):
            if site.stage is not None and site.stage <= self.frozen_stages:
                layer.eval().requires_grad_(False)

    def _load_from_state_dict(self, state_dict: Weights, prefix: str, *args: Any) -> None:
        given = without_prefix(state_dict, prefix)
        weights = migrate(self.rename_weights(given))
        require_same_architecture(self, weights)
        if not any(key.endswith(RECORD_KEY) for key in weights):
            # Other loaders than ours hide the format, and format 1 records no layer of torch's.
            bare = [s for s in sites_in(self) if not list(s.layer.parameters())]
            own = {
                s.name: signature_of(s.layer) for s in bare if not isinstance(s.layer, Activation)
            }
            weights[RECORD_KEY] = write_record(own, version=1)
        # In place: torch and mmengine hand this same dict on to the children.
        for key in given:
            del state_dict[prefix + key]
        state_dict.update(with_prefix(weights, prefix))
        super()._load_from_state_dict(state_dict, prefix, *args)
