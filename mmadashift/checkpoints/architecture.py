"""Refuses weights of another architecture, depth or width than one of our backbones has."""

from torch import nn

from ..activations.record import Weights, read_records
from ..activations.sites.site import sites_in
from ..errors import InputError, abridge
from .authors import CONVERT, refuse_unconverted

_ADVICE = "Use weights of the same architecture, depth and width as the backbone."


def require_same_architecture(backbone: nn.Module, weights: Weights) -> None:
    own = backbone.state_dict(keep_vars=True)
    # A user's own layer may have the authors' names.
    refuse_unconverted(weights.keys() - own.keys())
    names = [*(each.name for each in sites_in(backbone)), *read_records(weights)]
    activations = tuple(f"{name}." for name in names)
    modules = dict(backbone.named_modules())
    keys = [
        f"{name}.weight"
        for name, module in modules.items()
        if isinstance(module, nn.Conv2d | nn.Linear) and not f"{name}.".startswith(activations)
    ]
    if missing := [key for key in keys if key not in weights]:
        # mmengine's own loaders show us no key that lacks the backbone's prefix.
        hidden = f"If it is from the AdaShift authors' code: {CONVERT} Otherwise: "
        found = f"Its keys start with {abridge(list(weights))}. " if weights else hidden
        raise InputError(
            f"The checkpoint leaves {len(missing)} of {len(keys)} backbone convolutions "
            f"unloaded: {abridge(missing)}. {found}{_ADVICE}"
        )
    for key in keys:
        if weights[key].shape != own[key].shape:
            raise InputError(
                f"The backbone convolution {key} has shape {tuple(own[key].shape)}, but "
                f"{tuple(weights[key].shape)} in the checkpoint. {_ADVICE}"
            )
    # A deeper network fills every convolution too, with layers that belong elsewhere.
    convs = (k for k, v in weights.items() if k.partition(".")[0] in modules and v.ndim == 4)
    if surplus := [key for key in convs if key not in own and not key.startswith(activations)]:
        raise InputError(
            f"The checkpoint has convolutions that the backbone lacks: {abridge(surplus)}. "
            + _ADVICE
        )
