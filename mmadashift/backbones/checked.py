"""The base of backbones that check the weights they are given."""

from typing import Any, ClassVar

from mmengine.model import BaseModule, PretrainedInit

from ..checkpoints.loading import load_backbone
from ..checkpoints.reading import Weights, with_prefix, without_prefix
from ..checkpoints.rules import Site, check_backbone_weights


class CheckedBackbone(BaseModule):
    """Refuses a start that cannot work, whichever loader brings the weights."""

    init_cfg: Any
    default_init_cfg: ClassVar[list[dict[str, Any]]]

    def activation_sites(self) -> list[Site]:
        raise NotImplementedError

    def rename_weights(self, weights: Weights) -> Weights:
        """Translate other libraries' names for this architecture into ours."""
        return weights

    def train(self, mode: bool = True) -> "CheckedBackbone":
        # The stock backbones return None here, which breaks `model = model.eval()`.
        super().train(mode)
        return self

    def init_weights(self) -> None:
        if self.is_init:
            return
        configured = self.init_cfg
        steps = [configured] if isinstance(configured, dict) else configured or []
        pretrained = [step for step in steps if step["type"] in ("Pretrained", PretrainedInit)]
        # mmengine's own Pretrained needs the exact prefix, so it gets the other steps only.
        self.init_cfg = [step for step in steps if step not in pretrained] or self.default_init_cfg
        super().init_weights()
        self.init_cfg = configured
        for step in pretrained:
            load_backbone(self, step.get("checkpoint"), step.get("prefix"))

    def _load_from_state_dict(self, state_dict: Weights, prefix: str, *args: Any) -> None:
        given = without_prefix(state_dict, prefix)
        weights = self.rename_weights(given)
        check_backbone_weights(self, weights)
        # In place: torch and mmengine hand this same dict on to the children.
        for key in given:
            del state_dict[prefix + key]
        state_dict.update(with_prefix(weights, prefix))
        super()._load_from_state_dict(state_dict, prefix, *args)
